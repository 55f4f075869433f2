"""Whether a fit's topics come back in other people."""

import warnings
from dataclasses import dataclass

import numpy as np
import pandas as pd

from dxtopics.arrays import Flags, Floats
from dxtopics.cohort import Cohort
from dxtopics.cohort.cohort import Groups
from dxtopics.errors import DxtopicsError, DxtopicsWarning
from dxtopics.inference.topics import fitting
from dxtopics.inference.topics.fit import Fit
from dxtopics.inference.topics.progress import progress_bar
from dxtopics.inference.topics.results.intervals import check_counts
from dxtopics.inference.topics.studies.matching import check_similarity, partners, similarities
from dxtopics.inference.topics.studies.membership import member_weights
from dxtopics.models.topics.model import TopicModel

# A topic is stable, and a disease stays, if it does so at least this often.
USUALLY = 0.8


@dataclass(frozen=True, repr=False)
class Stability:
    """The result of `stability`. It holds no person-level data.

    Attributes:
        fit: The fit to everyone, whose topics these are.
        topics: One row a topic: the share of splits in which it `returns`, whether it is `stable`, its median
            `similarity`, how many `diseases` belong to it, how many of those are `staying`, and its leading diseases.
        diseases: One row for each topic and each disease that belongs to it: its `label`, its `weight` in the topic,
            and the share of refits in which it `stays` there.
        similarity: One row a split and one column a topic: the least of the three similarities among the topic and its
            partners in the two halves.
        min_similarity: The similarity at which a topic counts as having returned.
    """

    fit: Fit
    topics: pd.DataFrame
    diseases: pd.DataFrame
    similarity: pd.DataFrame
    min_similarity: float

    def _headline(self) -> str:
        return (
            f"{self.topics['stable'].sum()} of {len(self.topics)} topics are stable: they return in both halves of at "
            f"least {USUALLY:.0%} of {len(self.similarity)} random splits."
        )

    def __repr__(self) -> str:
        return f"{self._headline()}\n{self.topics.to_string(float_format='{:.2f}'.format)}"

    def _repr_html_(self) -> str:
        with pd.option_context("display.max_colwidth", None):
            return f"<p>{self._headline()}</p>{self.topics.to_html(float_format='{:.2f}'.format)}"


def stability(
    model: TopicModel | Fit,
    splits: int = 5,
    *,
    groups: Groups = None,
    min_similarity: float = 0.6,
    seed: int = 0,
    progress: bool | None = None,
) -> Stability:
    """Refit a model to random halves of its people, and say how often each topic returns and which diseases stay.

    A topic returns in a split if each half has a topic like it, and those two are alike as well. The halves share no
    people, so they share no noise. Every refit is by EM, from a new start.

    Args:
        model: A model, which is first fitted to everyone, or a fit that still has its people.
        splits: How many times to halve the people. Each takes two refits.
        groups: People to keep in one half, such as families, as in `Cohort.split`.
        min_similarity: How alike topics must be, as in `Fit.match_topics`.
        seed: For the splits and the starts.
        progress: Whether to show a progress bar. By default, in a terminal or a notebook.
    """
    check_counts(splits=(splits, 1))
    check_similarity(min_similarity)
    cohort = _people_of(model)
    similarity, kept, unfinished = [], [], 0
    with progress_bar(progress, 2 * splits + 1) as advance:
        whole = model if isinstance(model, Fit) else fitting.fit(model, seed=seed, progress=False)
        for split, (cut, *starts) in enumerate(np.random.default_rng(seed).integers(2**31, size=(splits, 3)).tolist()):
            halves = []
            for people, start in zip(cohort.split(0.5, cut, groups), starts, strict=True):
                advance(f"Refitting split {split + 1} of {splits}")
                halves.append(_refit(whole, people, start))
            least, members = _compare(whole, halves, min_similarity)
            similarity.append(least)
            kept += members
            unfinished += sum(not half.converged for half in halves)
    if unfinished:
        warnings.warn(
            f"{unfinished} of {2 * splits} refits did not converge, so topics may look less stable than they are.",
            DxtopicsWarning,
            stacklevel=2,
        )
    return _result(whole, np.array(similarity), np.mean(kept, axis=0), min_similarity)


def _people_of(source: TopicModel | Fit) -> Cohort:
    model = source.model if isinstance(source, Fit) else source
    if model is None:
        raise DxtopicsError(
            "A saved fit holds no people. Give it back its own: "
            "dx.Fit(fit.design, fit.idata, dx.TopicModel.from_design(cohort, fit.design))."
        )
    if not isinstance(model, TopicModel):
        raise DxtopicsError(f"stability needs a TopicModel or a fit, not a {type(model).__name__}.")
    if not isinstance(model.source, Cohort):
        raise DxtopicsError("stability needs the people in this process. Build a model of one partition, or a sample.")
    if model.design.n_topics == 1:
        raise DxtopicsError("One topic holds every disease, so it has no stability to measure. Use two or more.")
    return model.source


def _refit(whole: Fit, people: Cohort, seed: int) -> Fit:
    """A fit to some people, with the diseases, ages and prior scales of the fit to all."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DxtopicsWarning)
        half = fitting.fit(TopicModel.from_design(people, whole.design), seed=seed, progress=False)
    # EM takes Ctrl-C to mean that it should keep what it has. Here it must stop the whole run.
    if half.idata.attrs.get("interrupted"):
        raise KeyboardInterrupt
    return half


def _compare(whole: Fit, halves: list[Fit], min_similarity: float) -> tuple[Floats, list[Flags]]:
    """Each topic's least similarity in one split, and for each half (topic, disease), what its partner there holds."""
    topics = np.arange(whole.design.n_topics)
    orders, found, members = [], [], []
    for half in halves:
        similarity = similarities(whole, half)
        # Squares keep a close pair together, where plain sums might trade it for two middling ones.
        order = np.array(list(partners(similarity.clip(0) ** 2, 0).values()))
        orders.append(order)
        found.append(similarity[topics, order])
        members.append((member_weights(half)[order] > 0) & (found[-1] >= min_similarity)[:, None])
    return np.min([*found, similarities(*halves)[*orders]], axis=0), members


def _result(whole: Fit, similarity: Floats, stays: Floats, min_similarity: float) -> Stability:
    weights, design = member_weights(whole), whole.design
    returns, index = (similarity >= min_similarity).mean(0), pd.RangeIndex(design.n_topics, name="topic")
    topics = {
        "returns": returns,
        "stable": returns >= USUALLY,
        "similarity": np.median(similarity, axis=0),
        "diseases": (weights > 0).sum(1),
        "staying": ((weights > 0) & (stays >= USUALLY)).sum(1),
        "leading_diseases": whole.topics()["leading_diseases"],
    }
    topic, disease = weights.nonzero()
    diseases = pd.DataFrame(
        {
            "topic": topic,
            "disease": np.array(design.diseases)[disease],
            "label": np.array(design.labels)[disease],
            "weight": weights[topic, disease],
            "stays": stays[topic, disease],
        }
    )
    diseases = diseases.sort_values(["topic", "stays", "weight"], ascending=[True, False, False])
    by_split = pd.DataFrame(similarity, columns=index).rename_axis("split")
    return Stability(
        whole, pd.DataFrame(topics, index), diseases.set_index(["topic", "disease"]), by_split, min_similarity
    )
