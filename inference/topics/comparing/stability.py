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
from dxtopics.inference.topics.results.descriptions import QUIET, topic_kinds, topic_titles
from dxtopics.inference.topics.results.intervals import check_counts
from dxtopics.inference.topics.results.quantities import excess_cases
from dxtopics.inference.topics.studies.matching import check_similarity, partners, similarities
from dxtopics.inference.topics.studies.membership import member_weights
from dxtopics.inference.topics.studies.scores import observed_and_expected
from dxtopics.models.topics.model import TopicModel
from dxtopics.models.topics.people.at_risk import person_weights

# A topic is stable, and a disease stays, if it does so at least this often.
USUALLY = 0.8
# The z statistic above which a topic's diseases count as occurring together.
_CO_OCCURRING = 2.0


@dataclass(frozen=True, repr=False)
class Stability:
    """The result of `stability`. It holds no person-level data.

    Attributes:
        fit: The fit to everyone, whose topics these are.
        topics: One row a topic: the share of splits in which it `returns`, whether it is `stable`, its median
            `similarity` and `co_occurrence`, how many `diseases` belong to it, and how many of those are `staying`.
        diseases: One row for each topic and each disease that belongs to it: its `label`, its `weight` in the topic,
            and the share of refits in which it `stays` there.
        splits: One row a split and topic. `similarity` is the least of the three among the topic and its partners in
            the two halves. `co_occurrence` is the lesser z statistic of a test that one partner's diseases occur
            together in the other half's people. `returns` says whether both are high enough.
        min_similarity: The similarity at which a topic counts as having returned.
    """

    fit: Fit
    topics: pd.DataFrame
    diseases: pd.DataFrame
    splits: pd.DataFrame
    min_similarity: float

    def _headline(self) -> str:
        return (
            f"{self.topics['stable'].sum()} of {len(self.topics)} topics are stable: they return in both halves of at "
            f"least {USUALLY:.0%} of {len(self.splits) // len(self.topics)} random splits."
        )

    def _titled(self) -> pd.DataFrame:
        return self.topics.drop(columns=["name", "kind"]).set_axis(topic_titles(self.fit)).round(2)

    def __repr__(self) -> str:
        return f"{self._headline()}\n{self._titled().to_string(max_colwidth=50)}"

    def _repr_html_(self) -> str:
        with pd.option_context("display.max_colwidth", None):
            return f"<p>{self._headline()}</p>{self._titled().to_html()}"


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

    A topic returns in a split if each half has a topic like it, those two are alike as well, and the diseases of each
    occur together in the other half's people. The halves share no people, so they share no noise. Every refit is by EM,
    from a new start.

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
    tables, kept, unfinished = [], [], 0
    with progress_bar(progress, 2 * splits + 1) as advance:
        whole = model if isinstance(model, Fit) else fitting.fit(model, seed=seed, progress=False)
        for split, (cut, *starts) in enumerate(np.random.default_rng(seed).integers(2**31, size=(splits, 3)).tolist()):
            halves = []
            for people, start in zip(cohort.split(0.5, cut, groups), starts, strict=True):
                advance(f"Refitting split {split + 1} of {splits}")
                halves.append(_refit(whole, people, start))
            table, members = _compare(whole, halves, min_similarity)
            tables.append(table)
            kept += members
            unfinished += sum(not half.converged for half in halves)
    if unfinished:
        warnings.warn(
            f"{unfinished} of {2 * splits} refits did not converge, so topics may look less stable than they are.",
            DxtopicsWarning,
            stacklevel=2,
        )
    return _result(
        whole, pd.concat(dict(enumerate(tables)), names=["split", "topic"]), np.mean(kept, axis=0), min_similarity
    )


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
        half = fitting.fit(
            TopicModel.from_design(people, whole.design), seed=seed, progress=False, direct_effects=False
        )
    # EM takes Ctrl-C to mean that it should keep what it has. Here it must stop the whole run.
    if half.idata.attrs.get("interrupted"):
        raise KeyboardInterrupt
    return half


def _compare(whole: Fit, halves: list[Fit], min_similarity: float) -> tuple[pd.DataFrame, list[Flags]]:
    """One split's rows of `Stability.splits`, and for each half (topic, disease), what the topic's partner holds."""
    topics = np.arange(whole.design.n_topics)
    orders, found, together, members = [], [], [], []
    for half, other in (halves, halves[::-1]):
        similarity = similarities(whole, half)
        # Squares keep a close pair together, where plain sums might trade it for two middling ones.
        order = np.array(list(partners(similarity.clip(0) ** 2, 0).values()))
        orders.append(order)
        found.append(similarity[topics, order])
        together.append(_co_occurrence(half, other.training_cohort())[order])
        members.append((member_weights(half)[order] > 0) & (found[-1] >= min_similarity)[:, None])
    least, weakest = np.min([*found, similarities(*halves)[*orders]], axis=0), np.min(together, axis=0)
    returns = (least >= min_similarity) & (weakest > _CO_OCCURRING)
    return pd.DataFrame({"returns": returns, "similarity": least, "co_occurrence": weakest}), members


def _co_occurrence(fit: Fit, people: Cohort) -> Floats:
    """(topic,): the z statistic for whether people with some of a topic's diseases have more of the others.

    A spare topic can gather diseases that merely come at the same ages, and would do so again in any people. So each
    topic's diseases are dealt into two lists, which are scored against what age and sex lead one to expect.
    """
    design = fit.design
    is_member, diagnosed = member_weights(fit) > 0, slice(len(design.diseases) - design.has_death)
    ranked = np.lexsort((-excess_cases(fit.shared_cases)[:, diagnosed], ~is_member[:, diagnosed]))
    # A quiet topic says that some people have fewer diagnoses of every kind, so it is tested on all diseases.
    counts = np.where(np.equal(topic_kinds(fit), QUIET), ranked.shape[1], is_member.sum(1).clip(2))
    lists = np.zeros((2, design.n_topics, len(design.diseases)))
    for topic, (diseases, count) in enumerate(zip(ranked, counts, strict=True)):
        lists[0, topic, diseases[:count:2]] = lists[1, topic, diseases[1:count:2]] = 1
    first, second = (np.subtract(*observed_and_expected([people], design, each)) for each in lists)
    products = first * second * person_weights(people)[:, None]
    return np.asarray(products.sum(0) / np.maximum(np.linalg.norm(products, axis=0), 1e-300))


def _result(whole: Fit, splits: pd.DataFrame, stays: Floats, min_similarity: float) -> Stability:
    weights, design, by_topic = member_weights(whole), whole.design, splits.groupby("topic")
    topics = {
        "returns": by_topic["returns"].mean(),
        "stable": by_topic["returns"].mean() >= USUALLY,
        "similarity": by_topic["similarity"].median(),
        "co_occurrence": by_topic["co_occurrence"].median(),
        "diseases": (weights > 0).sum(1),
        "staying": ((weights > 0) & (stays >= USUALLY)).sum(1),
        **whole.topics()[["leading_diseases", "name", "kind"]].to_dict("series"),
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
    return Stability(whole, pd.DataFrame(topics), diseases.set_index(["topic", "disease"]), splits, min_similarity)
