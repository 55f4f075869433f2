"""Attribution against a planted truth, beside the best guess from the code alone and the best that any rule could do.

Five diseases are each made by merging the commonest codes of two clusters. A case's `cluster` is that of its code
before the merging, which is what a probability speaks of. Its `cause` is the cluster whose hidden weight produced it,
which is another one in over a third of cases. No record can show that: a process in which each cluster causes only its
own diseases, and every weight takes a little from the others, gives nearly the same records.
"""

import argparse

import cohorts  # noqa: F401
import numpy as np
import pandas as pd
from planted import FIRST_AGE, YEARS, make_process
from scipy.sparse import csr_array
from study_cohorts import Study, merged_study, planted_study, topics_of_clusters

import dxtopics as dx

DISEASES, CLUSTERS, SHARED = 348, 20, 5
# The people's hidden weights are sampled by Hamiltonian Monte Carlo, for this many cases.
SAMPLED_CASES, WARM_UP, DRAWS, LEAPS, STEP = 3000, 8, 40, 8, 0.18


def read(study: Study) -> dx.Cohort:
    return dx.read_cohort(study.diagnoses[["person", "code", "age"]], study.people)


def attributed(fit: dx.Fit, study: Study) -> pd.DataFrame:
    """The cases of the shared diseases, with the cluster that is their `guess`, and its `probability`."""
    cases = fit.attribute(read(study), diseases=study.shared).astype({"person": int, "code": str})
    topics = topics_of_clusters(fit, study.clusters)
    return cases.assign(guess=cases["topic"].map(dict(zip(topics, topics.index, strict=True)))).merge(study.diagnoses)


def accuracy(cases: pd.DataFrame) -> str:
    lines = []
    for name, rows, truth in (
        ("cases caused by their two clusters", cases.query("cause == cluster"), "cluster"),
        ("all cases, by their code before merging", cases, "cluster"),
        ("all cases, by their hidden cause", cases, "cause"),
    ):
        if rows[truth].notna().any():
            by_code = rows.groupby("code")[truth].agg(lambda each: each.value_counts().max()).sum() / len(rows)
            lines.append(
                f"  {len(rows):,} {name}: {(rows['guess'] == rows[truth]).mean():.1%} right, "
                f"{rows['probability'].mean():.1%} stated, {by_code:.1%} from the code alone"
            )
    bands = cases.assign(right=cases["guess"] == cases["cluster"]).groupby(
        pd.qcut(cases["probability"], 5), observed=True
    )
    pairs = (f"{stated:.0%} to {right:.0%}" for stated, right in bands[["probability", "right"]].mean().to_numpy())
    return "\n".join([*lines, f"  all cases in fifths, stated to right: {', '.join(pairs)}"])


def bayes_rule(study: Study, cases: pd.DataFrame, seed: int, per_person: float) -> pd.DataFrame:
    """The guesses of someone who knows the whole planted process, and sees only each person's record."""
    rng, years, rows = np.random.default_rng(seed), np.arange(YEARS), np.arange(len(cases))
    cluster, cumulative, effects = make_process(rng, DISEASES, CLUSTERS, per_person)
    rates = np.diff(cumulative, axis=1, prepend=0)
    rates[:, cluster == 0] *= np.mean(0.8 ** (2 - study.people["variant"]))
    merged = rates.copy()
    for kept, gone in study.shared.items():
        merged[:, int(kept[1:])] += merged[:, int(gone[1:])]
        merged[:, int(gone[1:])] = 0

    record = cases[["person"]].assign(case=rows).merge(study.diagnoses)
    case, code, time = (
        record["case"].to_numpy(),
        record["code"].str[1:].astype(int),
        record["age"].to_numpy() - FIRST_AGE,
    )
    by_case, year = csr_array((np.ones(len(case), "f"), (case, np.arange(len(case))))), time.astype(int)
    seen = (study.people["exit_age"].to_numpy()[cases["person"], None] - FIRST_AGE - years).clip(0, 1)
    exposure = (seen[:, None] * merged.sum(1)).astype("f")
    np.subtract.at(
        exposure, case, merged[:, code].swapaxes(0, 1) * (seen[case] - (time[:, None] - years).clip(0, 1))[:, None]
    )
    values, vectors = np.linalg.eigh(np.exp(-0.5 * ((years[:, None] - years) / 25) ** 2))
    basis, effects = (1.5 * vectors[:, -5:] * np.sqrt(values[-5:])).astype("f"), effects.astype("f")
    at_onset = merged[:, code, year].T.astype("f")

    def posterior(z: np.ndarray) -> tuple[np.ndarray, ...]:
        """The log density of each case's curves and two scores, its gradient, and the weights that they give."""
        curves = (z[:, :-2].reshape(-1, 5) @ basis.T).reshape(exposure.shape)
        weights = np.exp(curves + (z[:, -2:] @ effects)[:, :, None])
        weights /= weights.sum(1, keepdims=True)
        expected, joint = weights * exposure, weights[case, :, year] * at_onset
        absent = weights * expected.sum(1, keepdims=True) - expected
        present = joint / joint.sum(1, keepdims=True) - weights[case, :, year]
        slope = (absent.reshape(-1, YEARS) @ basis).reshape(len(z), -1)
        slope += by_case @ (present[:, :, None] * basis[year, None]).reshape(len(case), -1)
        density = by_case @ np.log(joint.sum(1)) - expected.sum((1, 2)) - np.square(z).sum(1) / 2
        return density, np.c_[slope, (absent.sum(2) + by_case @ present) @ effects.T] - z, weights

    pair = np.array([[int(code[1:]), int(study.shared[code][1:])] for code in cases["code"]])
    onset, chances = (cases["age"].to_numpy() - FIRST_AGE).astype(int), np.zeros(pair.shape)
    z = rng.normal(0, 0.5, (len(cases), 5 * CLUSTERS + 2)).astype("f")
    state = (z, *posterior(z))
    for draw in range(WARM_UP + DRAWS):
        (z, before, slope, _), momentum = state, rng.standard_normal(z.shape, "f")
        before = before - np.square(momentum).sum(1) / 2
        for _ in range(LEAPS):
            momentum += STEP / 2 * slope
            z = z + STEP * momentum
            density, slope, weights = posterior(z)
            momentum += STEP / 2 * slope
        moves = np.log(rng.random(len(z))) < density - np.square(momentum).sum(1) / 2 - before
        for old, new in zip(state, (z, density, slope, weights), strict=True):
            old[moves] = new[moves]
        joint = np.einsum("ck,kcp->cp", state[-1][rows, :, onset], rates[:, pair, onset[:, None]])
        chances += (draw >= WARM_UP) * joint / joint.sum(1, keepdims=True) / DRAWS
    return cases.assign(guess=cluster[pair[rows, chances.argmax(1)]], probability=chances.max(1))


def fitted(study: Study, topics: int) -> dx.Fit:
    return dx.fit(dx.TopicModel(read(study), topics), direct_effects=False)


def from_the_model(people: int, seed: int) -> Study:
    """People who are simulated from a fit to planted clusters, so that no weight is hidden."""
    plain = planted_study(people, DISEASES, CLUSTERS, seed, shared=0)
    cohort = dx.simulate(fitted(plain, CLUSTERS + 1), people, seed=seed)
    diagnoses = cohort.diagnoses.astype({"person": int, "code": str})
    diagnoses = diagnoses.assign(cluster=diagnoses["code"].map(plain.clusters), cause=np.nan)
    return merged_study(cohort.people, diagnoses, plain.clusters, SHARED)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--people", type=int, default=40_000)
    parser.add_argument("--seed", type=int, default=1)
    args = parser.parse_args()
    for per_person in (8, 25):
        study = planted_study(args.people, DISEASES, CLUSTERS, args.seed, shared=SHARED, per_person=per_person)
        for topics in (CLUSTERS, CLUSTERS + 1):
            cases = attributed(fitted(study, topics), study)
            print(f"{per_person} diagnoses a person, {topics} topics\n{accuracy(cases)}")
        sample = cases.sample(SAMPLED_CASES, random_state=0)
        print(f"a sample of those cases\n{accuracy(sample)}")
        print(f"the Bayes rule on that sample\n{accuracy(bayes_rule(study, sample, args.seed, per_person))}")
    study = from_the_model(args.people, args.seed)
    print(f"simulated from the model\n{accuracy(attributed(fitted(study, CLUSTERS + 1), study))}")
