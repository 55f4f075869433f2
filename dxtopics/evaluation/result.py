"""The result of `evaluate`."""

from dataclasses import dataclass
from html import escape

import pandas as pd

MODEL, BASELINE, TREAT_ALL = "model", "age and sex", "treat all"
EVERYONE = "everyone"
# The columns that say which people, and which question, a row is about. The first two are there only if asked for.
SETTING = ("at_age", "subgroup", "horizon")


@dataclass(frozen=True, repr=False, eq=False)
class Evaluation:
    """How well a fit's risks, the age-and-sex baseline and any outside scores did. It holds no person-level data.

    A column `x` has its confidence interval in `x_lower` and `x_upper`. With several landmark ages every table has
    a column `at_age`, and with `by=` a column `subgroup`, in which "everyone" is the whole cohort.

    Attributes:
        table: One row a `disease`, `horizon` and `score`. It has the `people` at risk, and the `cases` and known
            `non_cases` among them; `auc`; `auc_difference`, the model's AUC less this score's on the same people;
            `brier`; the `observed` and `expected` cumulative incidence and `observed_over_expected`; and the
            calibration `slope`.
        summary: One row a `horizon` and `score`, over the `outcomes` that have `min_cases` cases and non-cases: the
            means of `auc`, `auc_difference` and `brier`, and their summed observed over summed expected cases.
        curves: The calibration curves: `expected` and `observed` cumulative incidence in each group of risk.
        decisions: The decision curves, at the `thresholds` that were asked for: the people `treated`, the `cases` and
            `non_cases` among them, `net_benefit`, and `net_benefit_difference`, the model's less this score's.
        people: How many people were scored, at any age.
        interval: The level of the confidence intervals.
        min_cases: See `summary`. Each point of a curve has as many too.
    """

    table: pd.DataFrame
    summary: pd.DataFrame
    curves: pd.DataFrame
    decisions: pd.DataFrame
    people: int
    interval: float
    min_cases: int

    def _headline(self) -> str:
        return (
            f"Evaluation on {self.people:,} people, over the outcomes with at least {self.min_cases} cases, with "
            f"{100 * self.interval:g}% intervals."
        )

    def _brief(self) -> pd.DataFrame:
        return pd.DataFrame(
            {
                **{name: self.summary[name].map(as_text) for name in setting_of(self.summary)},
                "score": self.summary["score"],
                "outcomes": self.summary["outcomes"],
                "mean AUC": with_interval(self.summary, "auc", ".3f"),
                "model's gain in AUC": with_interval(self.summary, "auc_difference", ".3f"),
                "observed/expected": with_interval(self.summary, "observed_over_expected", ".2f"),
            }
        )

    def __repr__(self) -> str:
        return f"{self._headline()}\n{self._brief().to_string(index=False)}"

    def _repr_html_(self) -> str:
        return f"<p>{escape(self._headline())}</p>{self._brief().to_html(index=False)}"


def setting_of(table: pd.DataFrame) -> list[str]:
    """Those of `SETTING` that a table has."""
    return [name for name in SETTING if name in table]


def as_text(value: float | str) -> str:
    return value if isinstance(value, str) else f"{value:g}"


def with_interval(table: pd.DataFrame, name: str, spec: str) -> list[str]:
    """A column and its bounds as text, such as "0.71 (0.66 to 0.75)"."""

    def text(value: float, lower: float, upper: float) -> str:
        bounds = "" if pd.isna(lower) else f" ({lower:{spec}} to {upper:{spec}})"
        return "" if pd.isna(value) else f"{value:{spec}}{bounds}"

    return [text(*row) for row in table[[name, f"{name}_lower", f"{name}_upper"]].to_numpy()]
