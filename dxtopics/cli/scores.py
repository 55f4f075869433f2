"""`dxtopics scores`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from dxtopics.cli.cohort_options import takes_cohort_for_fit
from dxtopics.cli.outputs import output_option

if TYPE_CHECKING:
    from dxtopics import Fit
    from dxtopics.cohort import Cohort


def _check_path(path: Path) -> None:
    from dxtopics.inference.topics.studies.phenotypes import check_phenotype_path

    check_phenotype_path(path)


@takes_cohort_for_fit
def scores(
    fit: "Fit",
    cohort: "Cohort",
    out: Annotated[Path, output_option("The phenotype file to write.", _check_path)] = Path("scores.pheno"),
    inverse_normal: Annotated[bool, Option("--inverse-normal", help="Make each score normal, by its ranks.")] = False,
    family: Annotated[
        str | None,
        Option(metavar="HEADER|0", help="The FID of your genotype files, if it is not the person's own id."),
    ] = None,
) -> None:
    """Write each person's score for each topic, as a phenotype file for PLINK 2 and REGENIE."""
    print(cohort.report, end="\n\n")
    fit.write_scores(out, cohort, inverse_normal=inverse_normal, family=family)
    print(f"Saved {out}: the scores of {len(cohort):,} people. Give it to plink2 --pheno or regenie --phenoFile.")
