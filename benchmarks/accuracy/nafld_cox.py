"""Cross-validate risks from entry in the NAFLD cohort: the topic model, age and sex, and one Cox model a disease.

Each Cox model (lifelines) sees age, its square, sex and every diagnosis at entry, and with --bmi the BMI by the topic
model's rule for missing values. Its absolute risks come from that cause-specific model and another for death without
the disease.
"""

import argparse
import warnings

import numpy as np
import pandas as pd
from lifelines import CoxPHFitter

import dxtopics as dx


def tables(cohort: dx.Cohort, with_bmi: bool) -> tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame]:
    """By person: predictors, years to each outcome, and follow-up."""
    people = cohort.people.set_index("person").assign(years=lambda table: table["exit_age"] - table["entry_age"])
    onsets = cohort.diagnoses.astype({"person": str, "code": str}).pivot(index="person", columns="code", values="age")
    years = onsets.reindex(people.index).sub(people["entry_age"], axis=0)
    age = (people["entry_age"] - 55) / 15
    predictors = (years <= 0).assign(age=age, age_squared=age**2, male=people["sex"] == "male").astype(float)
    if with_bmi:
        predictors = predictors.assign(bmi=((people["bmi"] - 30) / 7).fillna(0), no_bmi=people["bmi"].isna() * 1.0)
    return predictors, years.assign(death=people["years"].where(people["died"])), people


def cox_risks(
    train: dx.Cohort, test: dx.Cohort, diseases: tuple[str, ...], horizon: float, with_bmi: bool
) -> pd.DataFrame:
    (predictors, years, people), unseen = tables(train, with_bmi), tables(test, with_bmi)[0]
    times, risks = np.linspace(0, horizon, 201), {}
    for disease in diseases:
        at_risk, columns = ~(years[disease] <= 0), predictors.columns.drop(disease, errors="ignore")
        is_case, time = years[disease].notna(), years[disease].fillna(people["years"])
        steps = []
        for event in [is_case] if disease == "death" else [is_case, people["died"] & ~is_case]:
            data = predictors[columns].assign(time=time, event=event)[at_risk]
            cox = CoxPHFitter(penalizer=1e-3).fit(data, "time", "event", fit_options={"step_size": 0.25})
            steps.append(np.diff(cox.predict_cumulative_hazard(unseen[columns], times), axis=0, prepend=0))
        total = sum(steps)
        leaving = -np.diff(np.exp(-total.cumsum(0)), axis=0, prepend=1)
        risks[disease] = (leaving * steps[0] / np.maximum(total, 1e-300)).sum(0)
    return pd.DataFrame(risks, unseen.index)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--topics", type=int, default=3)
    parser.add_argument("--folds", type=int, default=5)
    parser.add_argument("--horizon", type=float, default=5)
    parser.add_argument("--bmi", action="store_true", help="give both models the BMI")
    args = parser.parse_args()

    # A rare earlier diagnosis may have no case after it. The penalty copes with that.
    warnings.filterwarnings("ignore", "Column .* very low variance")
    cohort, found, first_year = dx.nafld(), [], []
    for train, test in cohort.folds(args.folds, groups="matched_set"):
        model = dx.TopicModel(
            train, args.topics, covariates=["bmi"] * args.bmi, history_only=["nafld"], ages=(18, 100 + args.horizon)
        )
        fit = dx.fit(model, progress=False)
        cox = cox_risks(train, test, fit.design.diseases, args.horizon, args.bmi)
        found.append(dx.evaluate(fit, test, "entry", args.horizon, scores={"Cox": cox}, min_cases=5))
        first_year.append(dx.evaluate(fit, test, "entry", 1, min_cases=5).summary.query("score == 'model'"))

    table = pd.concat(each.table for each in found)
    print(f"{args.horizon:g}-year AUC, the mean of {args.folds} folds")
    print(table.pivot_table("auc", "label", "score", sort=False).round(3).to_string(), end="\n\n")
    summary = pd.concat(each.summary for each in found)
    summary["margin"] = summary["auc_difference_upper"] - summary["auc_difference"]
    scores = summary.groupby("score", sort=False)
    means = scores[["auc", "auc_difference", "brier", "observed_over_expected"]].mean()
    means.insert(2, "its 95% margin", scores["margin"].agg(np.linalg.norm) / args.folds)
    print(means.round(4).to_string())
    print(f"Observed over expected in the first year: {pd.concat(first_year)['observed_over_expected'].mean():.3f}")


if __name__ == "__main__":
    main()
