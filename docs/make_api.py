"""Write api.md from the docstrings: `python docs/make_api.py`. A test fails when the page is out of date."""

import inspect
import re
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import dxtopics as dx

PAGE = Path(__file__).with_name("api.md")
SECTIONS = {
    "Cohorts": "read_cohort read_partitions nafld Cohort CohortReport Coding",
    "Topic models": "TopicModel Priors fit Fit load from_pymc simulate source_em stability Stability",
    "Checks and comparison": "predictive_checks compare choose_topics compare_methods",
    "Evaluation and reports": "evaluate Evaluation project report export",
    "Plots": " ".join(f"plots.{name}" for name in dx.plots.__all__),
    "Networks": "Table Network chest_clinic read_network learn_network",
    "Network queries": "JunctionTree BruteForce MessagePassing plot_network",
    "Errors": "DxtopicsError DxtopicsWarning",
}
# Other modules call these, but users need not.
INTERNAL = {"Priors": "updated", "Fit": "draws label annotate shared_cases training_cohort"}


def call(name: str, thing: Any, is_method: bool) -> str:
    """The signature without its annotations."""
    if not callable(thing) or (inspect.isclass(thing) and issubclass(thing, Exception)):
        return name
    parameters = list(inspect.signature(thing).parameters.values())[is_method:]
    return name + str(inspect.Signature([each.replace(annotation=each.empty) for each in parameters]))


def prose(thing: Any) -> str:
    """A docstring as Markdown: its `Args:` and like sections become lists."""
    text = re.sub(r"\n {8,}", " ", inspect.getdoc(thing) or "")
    text = re.sub(r"^([A-Z][\w ]*):\n(?= {4})", r"\1:\n\n", text, flags=re.M)
    text = re.sub(r"^ {4}([\w*, ]+): ", r"- `\1`: ", text, flags=re.M)
    return re.sub(
        r"(Returns:\n\n)((?: {4}.*\n?)+)", lambda found: found[1] + inspect.cleandoc("\n" + found[2]) + "\n", text
    )


def entries(name: str) -> Iterator[str]:
    thing = dx
    for part in name.split("."):
        thing = getattr(thing, part)
    yield f"### {name}\n\n`{call('dx.' + name, thing, False)}`\n\n{prose(thing)}"
    if inspect.isclass(thing):
        own = {
            key: value
            for base in thing.__mro__[::-1]
            if base.__module__.startswith("dxtopics")
            for key, value in vars(base).items()
        }
        for key, value in own.items():
            is_member = inspect.isfunction(value) or isinstance(value, property | cached_property | classmethod)
            is_public = not key.startswith("_") and key not in INTERNAL.get(name, "").split()
            if is_member and is_public and inspect.getdoc(member := getattr(thing, key)):
                yield f"**`{call(f'{name}.{key}', member, inspect.isfunction(value))}`**\n\n{prose(member)}"


def page() -> str:
    parts = [
        "# API reference\n\nMade from the docstrings by `python docs/make_api.py`. Begin with `import dxtopics as dx`."
    ]
    for title, names in SECTIONS.items():
        parts += [f"## {title}", *(entry.strip() for name in names.split() for entry in entries(name))]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page())
