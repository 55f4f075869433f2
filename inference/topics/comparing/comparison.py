"""Comparing fits by how well they predict people whom they have not seen, and choosing the number of topics."""

import warnings
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from dxtopics.cohort import Cohort
from dxtopics.cohort.cohort import Groups
from dxtopics.errors import DxtopicsError, DxtopicsWarning
from dxtopics.inference.scores import left_out_table, ranked, score_table
from dxtopics.inference.topics.checks.leave_one_out import leave_one_out, own_people
from dxtopics.inference.topics.checks.overlap import seen_people
from dxtopics.inference.topics.comparing.cross_validation import cross_validated
from dxtopics.inference.topics.fit import Fit
from dxtopics.inference.topics.fitting import fit
from dxtopics.inference.topics.interrupts import finished
from dxtopics.inference.topics.progress import progress_bar
from dxtopics.inference.topics.results.fitted import checked
from dxtopics.inference.topics.results.intervals import check_counts
from dxtopics.models.topics.building import crude_base
from dxtopics.models.topics.model import TopicModel
from dxtopics.models.topics.people.at_risk import person_weights

_FOLDS = 10


def compare[Name: Hashable](
    fits: Mapping[Name, Fit],
    test: Cohort | None = None,
    *,
    cohort: Cohort | None = None,
    folds: int | None = None,
    groups: Groups = None,
    progress: bool | None = None,
) -> pd.DataFrame:
    """`dx.compare`, for topic fits."""
    if not isinstance(fits, Mapping) or not fits or not all(isinstance(each, Fit) for each in fits.values()):
        raise DxtopicsError('compare needs fits by name, as in compare({"five": fit5, "ten": fit10}, test=test).')
    is_by_folds = folds is not None or groups is not None
    if test is not None and (cohort is not None or is_by_folds):
        raise DxtopicsError(
            "Give test= to score held-out people, or cohort=, folds= or groups= to leave out training people; not both."
        )
    _check_comparable(fits)
    if test is None and not is_by_folds and all(each.method == "nuts" for each in fits.values()):
        table = left_out_table({name: leave_one_out(each, cohort) for name, each in fits.items()})
    elif test is None:
        table = _by_cross_validation(fits, cohort, _FOLDS if folds is None else folds, groups, progress)
    else:
        for each in fits.values():
            check_held_out(test, each.idata.attrs["cohort_digest"], each.model)
            if digest := each.idata.attrs.get("recalibration_digest"):
                check_held_out(test, digest, None)
        scores = {name: each.log_likelihood(test).to_numpy() for name, each in fits.items()}
        table = score_table(scores, person_weights(test))
    table.insert(0, "method", [each.method for each in fits.values()])
    table.insert(1, "n_topics", [each.design.n_topics for each in fits.values()])
    return ranked(table)


def _check_comparable[Name: Hashable](fits: Mapping[Name, Fit]) -> None:
    """Likelihoods of different observations are on different scales, so the ranking would mean nothing."""

    def outcomes(each: Fit) -> set[tuple[str, str]]:
        return set(zip(each.design.diseases, each.design.single_sex, strict=False))

    (first_name, first), *others = fits.items()
    for name, other in others:
        pair = f"{first_name!r} and {name!r}"
        if odd := sorted({code for code, _ in outcomes(first) ^ outcomes(other)}):
            raise DxtopicsError(
                f"{pair} cover different diseases, such as {odd[0]!r}. Build both with the same diseases=."
            )
        if first.design.grid != other.design.grid:
            grids = (
                f"{g.width:g}-year bins from {g.start:g} to {g.end:g}" for g in (first.design.grid, other.design.grid)
            )
            raise DxtopicsError(
                f"{pair} cover different age bins: {' and '.join(grids)}. Give both the same ages= and bin_width=."
            )
        if first.idata.attrs["cohort_digest"] != other.idata.attrs["cohort_digest"]:
            raise DxtopicsError(
                f"{pair} were fitted to different people ({first.idata.attrs['people']:,} and "
                f"{other.idata.attrs['people']:,}). Fit both to one cohort."
            )


def check_held_out(test: Cohort, training_digest: str, model: TopicModel | None) -> None:
    """Refuse test people who were trained on. A saved fit can recognise only its whole cohort."""
    if seen := np.count_nonzero(seen_people(checked(test), [training_digest], model)):
        raise DxtopicsError(
            f"{seen:,} of the test people were in the training cohort, which favours the largest model. "
            "Hold people out with cohort.split(), or omit test=."
        )


def _by_cross_validation[Name: Hashable](
    fits: Mapping[Name, Fit], cohort: Cohort | None, folds: int, groups: Groups, progress: bool | None
) -> pd.DataFrame:
    check_counts(folds=(folds, 2))
    people = own_people(next(iter(fits.values())), cohort)
    fold_of = pd.Series(0, pd.Index(people.people["person"]))
    for fold, (_, test) in enumerate(people.folds(folds, 0, groups)):
        fold_of.loc[test.people["person"]] = fold
    with progress_bar(progress, total=folds * len(fits)) as advance:
        scores = {name: cross_validated(each, cohort, fold_of, advance) for name, each in fits.items()}
    return score_table(scores, person_weights(people)).assign(folds=folds)


@dataclass(frozen=True, repr=False)
class TopicChoice:
    """The result of `choose_topics`.

    Attributes:
        n_topics: The chosen number.
        model: The model with that number, for everyone, ready for `fit`.
        table: By number of topics, the columns of `compare` over all folds, and `chosen`.
    """

    n_topics: int
    model: TopicModel
    table: pd.DataFrame

    def _headline(self) -> str:
        text = f"Cross-validation chooses {self.n_topics} topic{'s' * (self.n_topics > 1)}."
        at_edge = len(self.table) > 1 and self.n_topics == self.table.index.max()
        return text + " That is the most that were tried, so more may be better still." * bool(at_edge)

    def __repr__(self) -> str:
        return f"{self._headline()}\n{self.table.round(3).to_string()}"

    def _repr_html_(self) -> str:
        return f"<p>{self._headline()}</p>{self.table.round(3).to_html()}"


def choose_topics(
    model: TopicModel,
    n_topics: Iterable[int] = range(2, 13),
    *,
    folds: int = 5,
    groups: Groups = None,
    seed: int = 0,
    progress: bool | None = None,
    **options: Any,
) -> TopicChoice:
    """Choose the number of topics by cross-validation: the fewest that predict within one standard error of the best.

    Args:
        model: The model; its own number of topics is ignored. All folds share its diseases and age bins.
        n_topics: The numbers to try.
        folds: Each number is fitted by EM this many times, and everyone is scored once, by a fit made without them.
        groups: As in `Cohort.split`, such as families.
        seed: For the folds and the fits.
        progress: Whether to show a progress bar.
        **options: EM's options, as in `fit`.
    """
    if not isinstance(model, TopicModel):
        raise DxtopicsError(f"choose_topics needs a TopicModel, not a {type(model).__name__}.")
    check_counts(folds=(folds, 2))
    tried = {count: model.with_topics(count) for count in n_topics} if isinstance(n_topics, Iterable) else {}
    if not tried:
        raise DxtopicsError(f"n_topics takes the numbers of topics to try, such as range(2, 13), not {n_topics!r}.")
    cohort, persons = model.cohort, pd.Index(model.cohort.people["person"])
    # The scores are of the topics alone.
    options["direct_effects"] = False
    scores = {int(count): np.empty(len(cohort)) for count in sorted(tried)}
    with progress_bar(progress, total=folds * len(scores)) as advance, warnings.catch_warnings():
        # Building the model has already said so.
        warnings.filterwarnings("ignore", ".*outside the model's ages", DxtopicsWarning)
        for fold, (train, test) in enumerate(cohort.folds(folds, seed, groups), 1):
            trained, rows = TopicModel.from_design(train, model.design), persons.get_indexer(test.people["person"])
            trained = trained.with_design(replace(model.design, base=crude_base(trained.crude)))
            for count, score in scores.items():
                result = finished(fit(trained.with_topics(count), seed=seed, progress=False, **options))
                score[rows] = result.log_likelihood(test)
                advance(f"Cross-validation: fold {fold} of {folds}, {count} topics")
    table = score_table(scores, person_weights(cohort)).rename_axis("n_topics")
    chosen = int(table.index[table["elpd_diff"] + table["dse"] >= 0][0])
    return TopicChoice(chosen, tried[chosen], table.assign(chosen=table.index == chosen))
