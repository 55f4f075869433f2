"""Predict risks at age 65 in Delphi's synthetic cohort, and score them for the 100 codes marked `scored`.

DATA is a folder with people.csv (with a `fold` column), diagnoses.csv.gz and codes.csv. Each variant is fitted to the
train fold with default priors. Nobody is censored before 80, so the plain AUC and log loss need no weights.
"""

import argparse
import time
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

import dxtopics as dx

AGE, HORIZONS, MIN_CASES = 65, [1, 5, 10], 10
VARIANTS = {
    "scored": "only the scored codes",
    "outcomes": "the other codes as outcomes too",
    "history": "the other codes as history only",
}


def build(train: dx.Cohort, scored: list[str], variant: str, topics: int, **options) -> dx.TopicModel:
    counts = train.diagnoses["code"].value_counts()
    others = sorted(set(counts.index[counts >= MIN_CASES]) - set(scored))
    diseases = scored + others if variant == "outcomes" else scored
    return dx.TopicModel(
        train, topics, diseases=diseases, history_only=others if variant == "history" else (), **options
    )


def score(risks: pd.DataFrame, cohort: dx.Cohort) -> pd.DataFrame:
    """Mean AUC, log loss per case and observed over expected by horizon. A death before it is a non-case."""
    onsets = cohort.diagnoses.astype({"person": str, "code": str}).rename(columns={"code": "disease"})
    table = risks.merge(onsets, how="left")
    table = table[~(table["age"] <= AGE)].assign(case=lambda rows: rows["age"] <= AGE + rows["horizon"])
    found = {}
    for horizon, rows in table.assign(risk=table["risk"].clip(1e-6, 1 - 1e-6)).groupby("horizon"):
        common = [each for _, each in rows.groupby("disease") if each["case"].sum() >= MIN_CASES]
        found[horizon] = {
            "mean AUC": np.mean([roc_auc_score(each["case"], each["risk"]) for each in common]),
            "log loss per case": -np.log(rows["risk"].where(rows["case"], 1 - rows["risk"])).sum() / rows["case"].sum(),
            "observed/expected": rows["case"].sum() / rows["risk"].sum(),
        }
    return pd.DataFrame(found).T.rename_axis("horizon")


def risk_table(fit: dx.Fit, people: dx.Cohort, scored: list[str]) -> pd.DataFrame:
    return fit.predict(people, AGE, HORIZONS, diseases=scored).to_series().dropna().reset_index()


def simulation_noise(fit: dx.Fit, people: dx.Cohort, seeds: int = 8) -> np.ndarray:
    """The 95th percentile of the Monte Carlo standard error as a share of the risk, for each horizon."""
    risks = np.stack([fit.predict(people, AGE, HORIZONS, seed=seed) for seed in range(seeds)])
    with np.errstate(invalid="ignore"):
        return np.nanquantile(risks.std(0, ddof=1) / risks.mean(0), 0.95, axis=(0, 1))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--topics", type=int, default=21)
    parser.add_argument("--bin-width", type=float, default=1.0)
    parser.add_argument("--variants", nargs="+", choices=VARIANTS, default=["outcomes"])
    parser.add_argument(
        "--tune", action="store_true", help="cross-validate within the train fold, and leave test alone"
    )
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--out", type=Path, help="a folder for each variant's risks, as Parquet")
    args = parser.parse_args()

    cohort = dx.read_cohort(args.data / "diagnoses.csv.gz", people=args.data / "people.csv")
    scored = list(pd.read_csv(args.data / "codes.csv").query("scored == 1")["code"])
    train, test = (cohort.take(cohort.people["fold"] == fold) for fold in ("train", "test"))
    for variant in args.variants:
        began, tables, alone = time.process_time(), [], []
        for seen, unseen in train.folds(4) if args.tune else [(train, test)]:
            fit = dx.fit(build(seen, scored, variant, args.topics, bin_width=args.bin_width), seed=args.seed)
            tables.append(risk_table(fit, unseen, scored))
            alone.append(risk_table(dx.Fit(fit.design, fit.idata.drop_nodes("direct_effects")), unseen, scored))
        risks = pd.concat(tables)
        print(f"\n{VARIANTS[variant]} ({len(fit.design.codes)} codes, {time.process_time() - began:.0f} s of CPU)")
        print(score(risks, cohort).round(4).to_string())
        print("and without direct effects", score(pd.concat(alone), cohort).round(4).to_string(), sep="\n")
        noise = simulation_noise(fit, unseen.take(np.arange(200)))
        print("95% of Monte Carlo errors are below", ", ".join(f"{share:.2%}" for share in noise), "of the risk")
        if args.out:
            args.out.mkdir(parents=True, exist_ok=True)
            risks.to_parquet(args.out / f"{variant}.parquet")


if __name__ == "__main__":
    main()
