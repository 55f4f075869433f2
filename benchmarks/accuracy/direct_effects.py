"""Check direct effects against known truths: a score that acts on one disease, and people with no direct effects."""

import argparse
import resource

import numpy as np
from cohorts import TARGET, make_cohort, scored_cohort
from dense import dense_fit_seconds
from measuring import timed_with_processor
from sklearn.metrics import roc_auc_score

import dxtopics as dx
from dxtopics.inference.topics.direct.learning import complete

RATIO, HORIZON, PATHS = 1.6, 5, 32
# The age at entry, which is that of prediction too unless it is 30, and the diagnoses a person.
HISTORIES = [(30, 2), (30, 8), (60, 8), (60, 20)]


def outcomes(cohort: dx.Cohort, diseases: list[str], age: float) -> np.ndarray:
    """(person, disease): who is diagnosed by the horizon. Everyone is followed until 65 at least."""
    onsets = cohort.diagnoses.astype({"person": str, "code": str}).pivot(index="person", columns="code", values="age")
    return onsets.reindex(index=cohort.people["person"], columns=diseases).to_numpy() <= age + HORIZON


def mean_auc(risks: np.ndarray, cases: np.ndarray) -> float:
    columns = ((risk[risk > 0], case[risk > 0]) for risk, case in zip(risks.T, cases.T, strict=True))
    return float(np.mean([roc_auc_score(case, risk) for risk, case in columns if case.sum() >= 10]))


def risks_of(fit: dx.Fit, cohort: dx.Cohort, **options) -> np.ndarray:
    return fit.predict(cohort, 60, HORIZON, paths=PATHS, **options).to_numpy()[..., 0]


def topics_alone(fit: dx.Fit) -> dx.Fit:
    return dx.Fit(fit.design, fit.idata.drop_nodes("direct_effects"))


def planted_score(people: int, seed: int) -> None:
    print(f"A hazard ratio of {RATIO} on one disease of 100, in {people:,} people")
    for number, (entry, per_person) in enumerate(HISTORIES):
        train, test = scored_cohort(4 * people, 100, 8, seed + number, RATIO, entry, per_person).split(0.75)
        fit = dx.fit(dx.TopicModel(train, 9, covariates=["prs"]), restarts=0)
        table = fit.direct_effects().loc["prs"]
        found, others = table.loc[TARGET], table.drop(TARGET)
        ratio = fit.contrast(test.take(range(1000)), "prs", (0, 1), 60, 1, diseases=TARGET, interval=None)["ratio"]
        cases, without = outcomes(test, [TARGET], 60), dx.fit(dx.TopicModel(train, 9), restarts=0, direct_effects=False)
        by_hand = risks_of(without, test, diseases=TARGET) * RATIO ** test.people[["prs"]].to_numpy()
        wrong = ((others["lower"] > 1) | (others["upper"] < 1)).sum()
        print(
            f"  entry at {entry}, {per_person:2} diagnoses a person: {found['hazard_ratio']:.2f} "
            f"({found['lower']:.2f} to {found['upper']:.2f}), risk ratio {ratio.item():.2f}; "
            f"{wrong} of {len(others)} others exclude 1; "
            f"AUC {mean_auc(risks_of(fit, test, diseases=TARGET), cases):.4f}, "
            f"and {mean_auc(by_hand, cases):.4f} with the true ratio as an offset"
        )


def no_direct_effects(seed: int) -> None:
    print("People simulated from topics alone")
    for people, diseases, topics in ((2000, 30, 4), (10_000, 348, 21)):
        table, diagnoses, _ = make_cohort(10_000, diseases, topics - 1, seed)
        model = dx.TopicModel(dx.read_cohort(diagnoses, table), topics, covariates=["score1"])
        truth = dx.fit(model, restarts=0, direct_effects=False)
        train, test = dx.simulate(truth, people, seed=seed), dx.simulate(truth, 20_000, seed=seed + 1)
        fit = dx.fit(dx.TopicModel(train, topics, covariates=["score1"]), restarts=0)
        cases, links = outcomes(test, list(fit.design.diseases), 60), fit.direct_effects().query("kind == 'diagnosis'")
        print(
            f"  {people:,} people, {diseases} diseases: AUC {mean_auc(risks_of(fit, test), cases):.4f}, and "
            f"{mean_auc(risks_of(topics_alone(fit), test), cases):.4f} without direct effects; "
            f"{((links['lower'] > 1) | (links['upper'] < 1)).sum()} of {len(links):,} links exclude 1"
        )


def speed(people: int, seed: int) -> None:
    table, diagnoses, _ = make_cohort(people, 348, 20, seed)
    cohort = dx.read_cohort(diagnoses, table)
    dx.fit(dx.TopicModel(cohort.take(range(1000)), 21, min_cases=1), restarts=0)
    fit, *topics = timed_with_processor(lambda: dx.fit(dx.TopicModel(cohort, 21), direct_effects=False))
    _, *factor = timed_with_processor(lambda: complete(fit, fit.model, True, 0))
    peak, dense = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20, dense_fit_seconds(people)
    print(
        f"{people:,} people: topics {topics[0]:.2f} s ({topics[1]:.2f} s of CPU), direct effects {factor[0]:.2f} s",
        end="",
    )
    print(f" ({factor[1]:.2f} s of CPU), at most {peak:.2f} GB with making the cohort")
    print(f"  the dense baseline takes {dense:.0f} s, {dense / (topics[0] + factor[0]):.0f} times as long as both")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--people", type=int, default=10_000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--speed", action="store_true", help="instead, time the default fit beside the dense baseline")
    args = parser.parse_args()
    if args.speed:
        speed(args.people, args.seed)
        return
    planted_score(args.people, args.seed)
    no_direct_effects(args.seed)


if __name__ == "__main__":
    main()
