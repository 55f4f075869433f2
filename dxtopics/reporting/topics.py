"""The report's account of a fit: its outcomes, topics, covariates, curves and diagnostics."""

from collections.abc import Iterator
from functools import partial
from itertools import batched, combinations, compress

import numpy as np
import pandas as pd

from dxtopics import plots
from dxtopics.arrays import Flags
from dxtopics.cohort import Cohort, CohortReport
from dxtopics.errors import DxtopicsError
from dxtopics.evaluation.holdout import was_trained_on
from dxtopics.evaluation.subgroups import levels_of
from dxtopics.inference.topics.direct.tables import COVARIATE, DIAGNOSIS
from dxtopics.inference.topics.fit import Fit
from dxtopics.models.topics.design import FEWEST_PEOPLE, MISSING, Column
from dxtopics.models.topics.people.landmark import disease_positions
from dxtopics.plots import naming
from dxtopics.plots.heat_maps import most_telling
from dxtopics.plots.links import draw_effects, surest
from dxtopics.plots.topics import PANEL_CURVES, hazard_curves
from dxtopics.reporting.disclosure import HIDDEN, Disclosure
from dxtopics.reporting.parts import Columns, Part, Picture, Table, Text

_LEADING, _PANELS_A_PAGE, _BANDS = 5, 20, 0.9
_MOST_EFFECTS, _LEVEL = 20, 0.95
_DIRECT_EFFECTS = {
    COVARIATE: "covariates, adjusted for age, sex, strata, the other covariates and history.",
    DIAGNOSIS: "earlier diagnoses, beyond what the topics explain. They are shrunk toward 1, and are not causes.",
}
_BOUNDS = ("", "_lower", "_upper")


def hidden_diseases(fit: Fit, flow: CohortReport | None, rules: Disclosure) -> Flags:
    """(disease,): whose number of cases must not be shown."""
    cases = fit.idata["aggregates"]["cases"].to_numpy()
    hidden, diagnoses = rules.reveals(cases, [fit.idata.attrs["people"]]), slice(len(cases) - fit.design.has_death)
    totals = []
    if flow:
        # The diagnoses that were kept, less those that a note describes, such as history, may be the listed cases.
        notes = [line.number for line in flow.lines if line[:2] == ("diagnoses", "note")]
        sums = (sum(some) for size in range(len(notes) + 1) for some in combinations(notes, size))
        totals = [flow.count("diagnoses", "kept") - each for each in sums]
    hidden[diagnoses] = rules.hide_parts(cases[diagnoses], hidden[diagnoses], totals)
    return hidden


def _has_intervals(fit: Fit) -> bool:
    """False for an EM fit that was saved without them, as one that is interrupted is."""
    try:
        fit.draws.for_intervals(1)
    except DxtopicsError:
        return False
    return True


class TopicParts:
    """The parts about a fit. They draw on only those diseases, and ages, that enough people stand behind."""

    def __init__(self, fit: Fit, flow: CohortReport | None, rules: Disclosure) -> None:
        self.fit, self.design, self.rules = fit, fit.design, rules
        self.cases, self.hidden = fit.idata["aggregates"]["cases"].to_numpy(), hidden_diseases(fit, flow, rules)
        self.is_shown = ~self.hidden & (self.cases > 0)
        self.shown = [code for code, show in zip(self.design.diseases, self.is_shown, strict=True) if show]
        self.labels = dict(zip(self.design.codes, self.design.labels, strict=True))
        self.titles = np.array(naming.topic_titles(fit), dtype=object)
        self.fewest = max(rules.limit + 1, FEWEST_PEOPLE)
        self.has_intervals = _has_intervals(fit)
        self.diseases = pd.DataFrame(
            {
                "code": self.design.diseases,
                "label": self.design.labels[: len(self.cases)],
                "group": self.design.groups[: len(self.cases)],
            }
        )

    def outcomes(self) -> Iterator[Part]:
        shares, topic = self.fit.loadings().to_numpy(), self.fit.assignments().to_numpy()
        rows = self.diseases.assign(
            cases=np.where(self.hidden, HIDDEN, self.cases.astype(int).astype(object)),
            topic=np.where(self.is_shown, self.titles[topic], ""),
            share=np.where(self.is_shown, shares[topic, np.arange(len(topic))], np.nan),
        )
        # That a few people have some disease is itself a fact about them.
        unnamed = self.rules.is_small(self.cases) & (self.cases < FEWEST_PEOPLE)
        columns = {"code": "code", "label": "name", "topic": "own topic"}
        numbers = {"share": ("that topic's share", ".0%"), "cases": ("cases", ",")}
        caption = "The outcomes, with their new cases among the training people."
        yield Table("outcomes", caption, rows[~unnamed], {**columns, **numbers})
        if unnamed.any():
            yield Text(f"Outcomes with too few cases to be named: {np.count_nonzero(unnamed):,}.")

    def topics(self) -> Iterator[Part]:
        fit = self.fit
        yield Text(
            "In each age bin, one topic is active in a person and sets the hazard of every disease. Earlier diagnoses "
            "change which topic that is likely to be. Little happens under a quiet topic, a background topic takes a "
            "fair share of everything, and a faded topic is one that the data do not support."
        )
        leaders = [
            "; ".join(map(self.labels.__getitem__, codes)) for codes in naming.leading(fit, _LEADING, self.shown)
        ]
        rows = fit.topics()[["diagnoses", "person_time"]].reset_index(drop=True)
        rows = pd.concat([pd.DataFrame({"topic": self.titles, "leading_diseases": leaders}), rows], axis=1)
        shares = {"diagnoses": ("share of diagnoses", ".1%"), "person_time": ("share of person-time", ".1%")}
        yield Table("topics", "The topics.", rows, {"topic": "topic", "leading_diseases": "leading diseases", **shares})
        if not self.shown:
            return
        caption, telling = "Each topic's share of the cases of", most_telling(fit, self.shown)
        yield Picture("loadings", f"{caption} the leading diseases.", partial(plots.loadings, fit, telling))
        if len(telling) < len(self.shown):
            draw = partial(plots.loadings_by_group, fit, self.shown)
            yield Picture("loadings-by-group", f"{caption} every disease, by group.", draw)
        wide = pd.DataFrame(fit.loadings().to_numpy().T, columns=[f"topic {title}" for title in self.titles])
        yield Table("loadings", f"{caption} each disease.", self.diseases.join(wide)[self.is_shown])

    def covariates(self, cohort: Cohort | None) -> Iterator[Part]:
        if not self.design.covariates:
            return
        rows = self.fit.covariate_effects(_LEVEL if self.has_intervals else None).reset_index()
        safe = rows[rows["covariate"].isin(self._safe_covariates(cohort))].assign(
            topic=lambda own: self.titles[own["topic"]]
        )
        if len(safe):
            caption = (
                "The factor by which a covariate multiplies a topic's weight, against the mean over the topics that "
                "are neither small nor faded, in someone with no history. It is not a hazard ratio."
            )
            columns = {"covariate": "covariate", "per": "per", "topic": "topic"}
            safe = safe.filter([*columns, *(f"topic_weight_ratio{bound}" for bound in _BOUNDS)])
            yield Table(
                "covariates",
                caption,
                safe,
                {**columns, "topic_weight_ratio": ("factor" + f" ({_LEVEL:.0%} interval)" * self.has_intervals, ".2f")},
            )
        if len(safe) < len(rows):
            yield Text("Levels of covariates are left out where few people have them, or their number is not known.")

    def direct_effects(self, cohort: Cohort | None) -> Iterator[Part]:
        """No count is shown, because that of a pair could be subtracted from its disease's."""
        rows = self.fit.direct_effects(_LEVEL).reset_index()
        total = rows["disease"].map(dict(zip(self.design.diseases, self.cases, strict=True)))
        is_pair = (rows["kind"] == DIAGNOSIS) & rows["exposure"].isin([*self.shown, *self.design.history_only])
        is_pair &= ~self.rules.is_small(rows["cases"]) & ~self.rules.is_small(total - rows["cases"])
        is_covariate = (rows["kind"] == COVARIATE) & rows["exposure"].isin(self._safe_covariates(cohort))
        rows = rows[(is_pair | is_covariate) & rows["disease"].isin(self.shown)].drop(columns="cases")
        if rows.empty:
            yield Text("No direct effect rests on enough people to be shown.")
            return
        renamed = {"lower": "hazard_ratio_lower", "upper": "hazard_ratio_upper"}
        columns: Columns = {
            "exposure_label": "exposure",
            "per": "per",
            "disease_label": "disease",
            "hazard_ratio": (f"hazard ratio ({_LEVEL:.0%} interval)", ".2f"),
        }
        for kind, meaning in _DIRECT_EFFECTS.items():
            if len(own := surest(rows[rows["kind"] == kind], _MOST_EFFECTS)):
                caption = f"The hazard ratios of {meaning} Those whose intervals lie farthest from 1 are shown."
                yield Picture(f"{kind}-effects", caption, partial(draw_effects, own, _LEVEL))
                shown = {name: look for name, look in columns.items() if name != "per" or kind == COVARIATE}
                yield Table(f"{kind}-effects", "The numbers of that figure.", own.rename(columns=renamed), shown)
        yield Table("direct-effects", "Every hazard ratio that rests on enough people.", rows.rename(columns=renamed))

    def _safe_covariates(self, cohort: Cohort | None) -> list[str]:
        return [term for column in self.design.covariates for term in self._safe_terms(column, cohort)]

    def _safe_terms(self, column: Column, cohort: Cohort | None) -> list[str]:
        """The column's terms, less those that name a small level, or rest on the few who differ in a number."""
        known = cohort is not None and column.name in cohort.people
        # Fits of format 1 kept every level, however small, so only their own people can vouch for one.
        is_doubtful = column.levels and self.rules.limit and not self.fit.idata.attrs.get("levels_pooled", True)
        if is_doubtful and not (cohort and known and was_trained_on(self.fit, cohort).all()):
            return []
        if cohort is None or not known:
            return list(column.terms)
        counts = levels_of(cohort.people[column.name]).value_counts()
        if not column.levels:
            small = self.rules.is_small([counts.sum() - counts.max(), counts.get(MISSING, 0)])[: len(column.terms)]
        else:
            small = self.rules.is_small([counts.get(level, 0) for level in column.levels])
            # Two levels make one term, which names both.
            small = small.any(keepdims=True) if len(small) == 2 else small
        return list(compress(column.terms, ~small))

    def curves(self) -> Iterator[Part]:
        fit, aggregates = self.fit, self.fit.idata["aggregates"]
        followed = aggregates["people"].to_numpy() >= self.fewest
        if not followed.any():
            yield Text("Too few people were followed at every age for curves to be shown.")
            return
        caption, names = "The share of people in each topic, by age.", naming.topic_names(fit, self.shown)
        yield Picture(
            "activation", caption, partial(plots.population_activation, fit, min_people=self.fewest, names=names)
        )
        theta = (
            aggregates["theta"]
            .isel(age=followed)
            .to_pandas()
            .set_axis([f"topic {title}" for title in self.titles], axis=1)
        )
        yield Table("activation", caption, theta.reset_index())

        leaders = naming.leading(fit, PANEL_CURVES, self.shown)
        if not (pairs := [(d, k) for k, codes in enumerate(leaders) for d in disease_positions(self.design, codes)]):
            return
        caption = "First diagnoses per 1,000 at risk in one age bin while a topic is active, for its leading diseases"
        caption += ", midway between the sexes" * self.design.has_sex
        caption += f", with {_BANDS:.0%} credible intervals" * self.has_intervals + "."
        bands = _BANDS if self.has_intervals else None
        panels = partial(plots.topic_panels, fit, diseases=self.shown, interval=bands, min_people=self.fewest)
        for page, topics in enumerate(batched(range(self.design.n_topics), _PANELS_A_PAGE), 1):
            name = "hazards" if page == 1 else f"hazards-{page}"
            yield Picture(name, caption, partial(panels, topics))
        values = hazard_curves(fit, pairs, None, bands, self.fewest).reshape(len(pairs) * self.design.grid.count, -1)
        (disease, topic), ages = np.repeat(pairs, self.design.grid.count, axis=0).T, self.design.grid.ages
        rows = self.diseases.iloc[disease, :2].assign(topic=self.titles[topic], age=np.tile(ages, len(pairs)))
        rows = rows.assign(**{f"hazard{bound}": column for bound, column in zip(_BOUNDS, values.T, strict=False)})
        yield Table("hazards", caption, rows.dropna(subset="hazard"))

    def diagnostics(self) -> Iterator[Part]:
        for each in self.fit.diagnose().findings:
            yield Text(f"{each.message} {each.advice}".strip(), f"{each.name}: {each.verdict}.", each.passed is False)
        if "em" in self.fit.idata:
            yield Picture("convergence", "EM's convergence.", partial(plots.convergence, self.fit))
