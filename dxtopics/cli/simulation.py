"""`dxtopics simulate`."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from dxtopics.cli.outputs import folder_option


def simulate(
    fit: Annotated[Path, Argument(metavar="FIT", help="A saved fit.")],
    out: Annotated[Path, folder_option()] = Path("simulated"),
    people: Annotated[int, Option(metavar="N", help="How many people to draw.")] = 1000,
    format: Annotated[Literal["csv", "parquet"], Option(help="The format of the tables.")] = "csv",
    seed: Annotated[int, Option(metavar="N", min=0, help="The same seed gives the same cohort.")] = 0,
) -> None:
    """Draw a cohort of new people from a fit, and write it as tables that `fit` reads."""
    import dxtopics as dx

    cohort = dx.simulate(dx.load(fit), people, seed=seed)
    cohort.write(out, format)
    print(cohort, f"Saved in {out}", sep="\n")
