"""A fitted topic model."""

import os
import warnings
from functools import cached_property
from html import escape

import pandas as pd
import xarray as xr

from dxtopics.errors import DxtopicsWarning
from dxtopics.files import check_writable
from dxtopics.inference.topics.changed import binding, record
from dxtopics.inference.topics.checks import diagnostics, leave_one_out
from dxtopics.inference.topics.direct import contrasts, declaring, tables
from dxtopics.inference.topics.laplace.laplace import LaplaceDraws
from dxtopics.inference.topics.results import descriptions, renumbering, summaries
from dxtopics.inference.topics.results.draws import Draws
from dxtopics.inference.topics.results.fitted import Fitted
from dxtopics.inference.topics.results.storage import read_tree, write_tree
from dxtopics.inference.topics.risks import explanation, prediction
from dxtopics.inference.topics.studies import matching, phenotypes, replication, scores, subtypes, topic_weights
from dxtopics.models.topics.design import Design
from dxtopics.models.topics.model import TopicModel


class Fit(Fitted):
    """The result of `fit`, whatever the method.

    Methods return point estimates: the mode for EM, and the posterior mean where there are draws. With `interval=0.9`
    they gain a last axis `bound`, holding "estimate", "lower" and "upper". Methods that take a cohort accept any
    people, seen in training or not.

    Attributes:
        design: The frozen model, with the prior scales that were used.
        idata: An ArviZ DataTree. `posterior` holds what the data identify and the free variables of `to_pymc`,
            `parameters` the raw terms, `aggregates` sums over the training people, and `em` the path to the mode.
        model: The model with its people, or None after `load`.
    """

    def __init__(self, design: Design, idata: xr.DataTree, model: TopicModel | None = None) -> None:
        super().__init__(design, idata, model)
        record.offer_to_pymc(self)

    @cached_property
    def draws(self) -> Draws:
        if self.method != "em":
            return Draws(self.layout, self.idata)
        return binding.ChangedDraws(self) if self.design.priors.changed else LaplaceDraws(self)

    topics = descriptions.topics
    assignments = descriptions.assignments
    topic_cases = descriptions.topic_cases
    with_names = descriptions.with_names
    hazards = summaries.hazards
    loadings = summaries.loadings
    activation = summaries.activation
    population_activation = summaries.population_activation
    log_likelihood = summaries.log_likelihood
    predict = prediction.predict
    write_risks = prediction.write_risks
    explain = explanation.explain
    covariate_effects = topic_weights.covariate_effects
    direct_effects = tables.direct_effects
    contrast = contrasts.contrast
    direct_effects_to_pymc = declaring.direct_effects_to_pymc
    score_weights = scores.score_weights
    scores = scores.scores
    write_scores = phenotypes.write_scores
    attribute = subtypes.attribute
    write_attributions = subtypes.write_attributions
    subtypes = subtypes.subtypes
    hazard_ratios = descriptions.hazard_ratios
    match_topics = matching.match_topics
    never_recorded = replication.never_recorded
    recalibrate = replication.recalibrate
    aligned_to = renumbering.aligned_to
    add_log_likelihood = leave_one_out.add_log_likelihood
    diagnose = diagnostics.diagnose
    initvals = binding.initvals
    to_arviz = binding.to_arviz

    def save(self, path: str | os.PathLike[str], *, log_likelihood: bool = False, intervals: bool = True) -> None:
        """Write one NetCDF file. It holds nothing about any one person, unless `log_likelihood` asks for that group.

        An EM fit first works out its intervals, which take longer than the fit did. `intervals=False` skips that, and
        the saved fit then gives estimates alone.
        """
        check_writable(path, "fit")
        try:
            if intervals:
                self.draws.prepare()
        # Such as a cluster that has closed. Whatever the cause, the fit itself must not be lost.
        except Exception as error:
            warnings.warn(f"The fit is saved without intervals. {error}", DxtopicsWarning, stacklevel=2)
        write_tree(path, self.design, record.without_copies(self.idata), with_log_likelihood=log_likelihood)

    def _headline(self) -> str:
        design, attrs, cases = self.design, self.idata.attrs, int(self.idata["aggregates"]["cases"].sum())
        changes = f" Changed in PyMC: {', '.join(design.priors.changed)}." if design.priors.changed else ""
        return (
            f"{design.n_topics} topics of {len(design.diseases):,} diseases, ages {design.grid.start:g} to "
            f"{design.grid.end:g}, from {attrs['people']:,} people and {cases:,} "
            f"first diagnoses. {self.method.upper()} {'converged' if self.converged else 'did NOT converge'}.{changes}"
        ) + (f" Codes left out of the model: {attrs['codes_left_out']:,}." if attrs["codes_left_out"] else "")

    def __repr__(self) -> str:
        table, titles = self.topics(), descriptions.topic_titles(self)
        width = max(map(len, titles))
        rows = (
            f"{title:<{width}}  {row.diagnoses:>9.1%}  {row.person_time:>11.1%}  {row.leading_diseases}".rstrip()
            for title, row in zip(titles, table.itertuples(), strict=True)
        )
        return "\n".join([self._headline(), f"{'':<{width}}  diagnoses  person-time  leading diseases", *rows])

    def _repr_html_(self) -> str:
        with pd.option_context("display.max_colwidth", None):
            return f"<p>{escape(self._headline())}</p>{self.topics().to_html(float_format='{:.1%}'.format)}"


def load(path: str | os.PathLike[str]) -> Fit:
    """Open a fit that `Fit.save` wrote."""
    return Fit(*read_tree(path))
