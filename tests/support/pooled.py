"""A small model whose codes have a hierarchy, so that ψ has a pooled part."""

from planted import make_cohort

import dxtopics as dx


def pooled_model():
    people, diagnoses, _ = make_cohort(500, 12, 3, seed=0)
    codes = ["I10", "I11", "I20", "I21", "I25", "E10", "E11", "E14", "E03", "J44", "J45", "K21"]
    diagnoses["code"] = diagnoses["code"].str[1:].astype(int).map(codes.__getitem__)
    cohort = dx.read_cohort(diagnoses, people=people)
    return dx.TopicModel(cohort, 3, history_only="I11", covariates="score1", bin_width=6)
