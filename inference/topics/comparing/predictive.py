"""Predictive checks: what was observed, beside what the model says might have been."""

from dataclasses import dataclass, field
from html import escape
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from scipy import sparse

from dxtopics.arrays import Flags, Floats, Ints
from dxtopics.cohort import Cohort
from dxtopics.errors import DxtopicsError
from dxtopics.inference.topics.fit import Fit
from dxtopics.inference.topics.progress import progress_bar
from dxtopics.inference.topics.results.intervals import check_counts, check_interval
from dxtopics.models.topics.design import FEWEST_PEOPLE, Design
from dxtopics.models.topics.histories import replicate
from dxtopics.models.topics.model import TopicModel
from dxtopics.models.topics.parameters import Layout
from dxtopics.models.topics.people.conforming import conform
from dxtopics.models.topics.people.encoding import encode
from dxtopics.models.topics.people.shard import Shard

if TYPE_CHECKING:
    import pymc

_BAND_YEARS, _PAIRED_DISEASES = 5.0, 20


@dataclass(frozen=True, repr=False)
class PredictiveChecks:
    """The result of `predictive_checks`.

    Each table has `observed`; the replicates' median `expected`, `lower` and `upper`; and `outside`, true where the
    observed value is beyond them. Counts are weighted, and only diagnoses after entry count as new.

    Attributes:
        incidence: New diagnoses per 1,000 person-years, by the age at which a band of about five years starts.
        deaths: Deaths per 1,000 person-years, by the same bands. None if the cohort records no deaths.
        diseases: The new cases of each disease.
        diagnoses_per_person: The share of people with each number of new diagnoses. The last row is that many or more.
        pairs: Among the 20 commonest diseases, the people who have both of a pair, at least one of them new.
        interval: The probability between `lower` and `upper`.
        people: How many people were replicated.
        source: "posterior", "mode" (for EM) or "prior".
    """

    incidence: pd.DataFrame
    deaths: pd.DataFrame | None
    diseases: pd.DataFrame
    diagnoses_per_person: pd.DataFrame
    pairs: pd.DataFrame
    interval: float
    people: int
    source: str
    design: Design = field(compare=False)

    def summary(self) -> pd.DataFrame:
        """For each check, how many of its values lie outside their intervals, and how many would by chance."""
        tables = {name: table for name, table in vars(self).items() if isinstance(table, pd.DataFrame)}
        counts = pd.DataFrame(
            [(len(table), int(table["outside"].sum())) for table in tables.values()],
            pd.Index(tables, name="check"),
            ["values", "outside"],
        )
        return counts.assign(by_chance=(counts["values"] * (1 - self.interval)).round(1))

    def _headline(self) -> str:
        return (
            f"Observed values against {self.interval:.0%} intervals from the {self.source}, for {self.people:,} people."
        )

    def __repr__(self) -> str:
        return f"{self._headline()}\n{self.summary().to_string()}"

    def _repr_html_(self) -> str:
        return f"<p>{escape(self._headline())}</p>{self.summary().to_html()}"


def predictive_checks(
    source: "Fit | TopicModel | pymc.Model",
    cohort: Cohort | None = None,
    *,
    replicates: int = 100,
    interval: float = 0.9,
    max_people: int = 20_000,
    seed: int = 0,
    progress: bool | None = None,
) -> PredictiveChecks:
    """Draw new histories for real people, and compare incidence, diagnoses a person, pairs and deaths with theirs.

    Replicated people keep their entry, history at entry, covariates and censoring.

    Args:
        source: A fit, for posterior predictive checks, or a model or its `to_pymc()`, for its prior. An EM fit
            replicates at its mode, so its intervals hold chance alone.
        cohort: The people; by default the training people. Held-out people make a sterner check.
        replicates: How many cohorts to draw.
        interval: The probability of the intervals.
        max_people: A larger cohort is represented by this many of its people, at random.
        seed: The same seed gives the same result.
        progress: Whether to show a progress bar.
    """
    check_counts(replicates=(replicates, 2), max_people=(max_people, 1))
    check_interval(interval)
    rng = np.random.default_rng(seed)
    if isinstance(source, Fit):
        cohort, kind = source.training_cohort(cohort), "mode" if source.method == "em" else "posterior"
        draws = source.draws.for_points(replicates)
    else:
        source, draws = _prior_draws(source, replicates, rng)
        cohort, kind = source.cohort if cohort is None else conform(cohort, source.design), "prior"
    if len(cohort) > max_people:
        cohort = cohort.take(np.sort(rng.choice(len(cohort), max_people, replace=False)))

    design, layout = source.design, Layout(source.design)
    observed = encode(cohort, design)
    statistics, replicated = _Statistics(observed, design), []
    with progress_bar(progress, total=replicates) as advance:
        for number in range(replicates):
            drawn = replicate(cohort, design, layout.tables(draws[number % len(draws)]), rng)
            replicated.append(statistics(encode(drawn, design)))
            advance("Replicating the cohort")
    tables = {
        name: _table(values, np.array([each[name] for each in replicated]), statistics.index[name], interval)
        for name, values in statistics(observed).items()
    }
    deaths = tables.pop("deaths", None)
    return PredictiveChecks(**tables, deaths=deaths, interval=interval, people=len(cohort), source=kind, design=design)


def _prior_draws(source: "TopicModel | pymc.Model", count: int, rng: np.random.Generator) -> tuple[TopicModel, Floats]:
    """The topic model, and draws of z (draw, parameter) from its prior, changed or not."""
    if isinstance(source, TopicModel) and not source.design.priors.changed:
        return source, np.array([Layout(source.design).draw_prior(rng) for _ in range(count)])
    if not isinstance(source, TopicModel) and not hasattr(source, "observed_RVs"):
        raise DxtopicsError(f"predictive_checks needs a fit or a TopicModel, not a {type(source).__name__}.")
    from dxtopics.inference.topics.changed.methods import as_posterior

    posterior = as_posterior(source)
    return posterior.model, posterior.draw_prior(count, rng)


def _table(observed: Floats, replicated: Floats, index: pd.Index, interval: float) -> pd.DataFrame:
    expected, lower, upper = np.quantile(replicated, [0.5, (1 - interval) / 2, (1 + interval) / 2], axis=0)
    table = pd.DataFrame({"observed": observed, "expected": expected, "lower": lower, "upper": upper}, index)
    return table.assign(outside=(observed < lower - 1e-9) | (observed > upper + 1e-9))


class _Statistics:
    """The checked statistics of any replicate, over rows that the observed people decide."""

    def __init__(self, observed: Shard, design: Design) -> None:
        self.design, self.n_diseases = design, len(design.diseases) - design.has_death
        edges = np.append(
            np.arange(0, design.grid.count, max(round(_BAND_YEARS / design.grid.width), 1)), design.grid.count
        )
        followed = np.count_nonzero(self._time(observed.entry, observed.exit, edges), axis=0)
        self.edges, self.shown = edges, followed >= FEWEST_PEOPLE
        if not self.shown.any():
            raise DxtopicsError(f"The checks need {FEWEST_PEOPLE} people who are followed at the model's ages.")
        new = self._has(observed, observed.is_event)
        self.most = int(np.quantile(new.sum(1), 0.99)) + 1
        self.common = np.sort(np.argsort(-new.sum(0), kind="stable")[:_PAIRED_DISEASES])
        self.pairs = np.triu_indices(len(self.common), 1)
        self.has_deaths = design.has_death and bool(observed.eligible[:, -1].any())

        codes, ages = np.array(design.diseases), pd.Index(design.grid.ages[edges[:-1]][self.shown], name="age")
        self.index = {
            "incidence": ages,
            "deaths": ages,
            "diseases": pd.Index(codes[: self.n_diseases], name="disease"),
            "diagnoses_per_person": pd.RangeIndex(self.most + 1, name="diagnoses"),
            "pairs": pd.MultiIndex.from_arrays(
                [codes[self.common[at]] for at in self.pairs], names=["disease", "other"]
            ),
        }

    def __call__(self, shard: Shard) -> dict[str, Floats]:
        is_event, is_disease = shard.is_event, shard.disease < self.n_diseases
        new = self._has(shard, is_event)
        is_known = shard.code < len(self.design.codes)
        ever, before = (self._has(shard, kept)[:, self.common].toarray() for kept in (is_known, is_known & ~is_event))
        together = (ever.T * shard.weight) @ ever - (before.T * shard.weight) @ before
        counts = np.minimum(new.sum(1), self.most).astype(int)
        found = {
            "incidence": self._rate(shard, is_event & is_disease, shard.entry),
            "diseases": shard.weight @ new,
            "diagnoses_per_person": np.bincount(counts, shard.weight, self.most + 1) / shard.weight.sum(),
            "pairs": together[self.pairs].clip(0),
        }
        if self.has_deaths:
            found["deaths"] = self._rate(shard, is_event & ~is_disease, np.maximum(shard.entry, shard.mortal))
        return found

    def _has(self, shard: Shard, records: Flags) -> sparse.csr_array:
        """(person, disease), sparse and without death."""
        kept = records & (shard.disease < self.n_diseases)
        cells = shard.owner[kept], shard.disease[kept].astype(int)
        return sparse.csr_array((np.ones(kept.sum()), cells), (len(shard.row), self.n_diseases))

    @staticmethod
    def _time(start: Floats, end: Floats, edges: Ints) -> Floats:
        """(person, band): the bins at risk."""
        return np.asarray((np.minimum(end[:, None], edges[1:]) - np.maximum(start[:, None], edges[:-1])).clip(0))

    def _rate(self, shard: Shard, events: Flags, start: Floats) -> Floats:
        band = np.searchsorted(self.edges, shard.onset[events], side="right") - 1
        cases = np.bincount(band, shard.weight[shard.owner[events]], len(self.shown))
        years = self.design.grid.width * shard.weight @ self._time(start, shard.exit, self.edges)
        return np.asarray((1000 * cases / np.maximum(years, 1e-300))[self.shown])
