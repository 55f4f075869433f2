"""A methods paragraph, made from what a fit and its evaluation really did. It holds no count of people."""

from collections.abc import Iterator, Sequence
from numbers import Real

from dxtopics.cohort import Cohort
from dxtopics.evaluation.result import BASELINE, MODEL, Evaluation
from dxtopics.inference.topics.fit import Fit
from dxtopics.models.topics.direct.factor import Factor
from dxtopics.models.topics.people.landmark import AtAge


def of_fit(fit: Fit) -> str:
    return " ".join([*_model(fit), *_priors(fit), *_inference(fit)])


def _listed(items: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(items[:-1]), items[-1]]))


def _several(count: float, noun: str) -> str:
    return f"{count:,g} {noun}{'' if count == 1 else 's'}"


def _model(fit: Fit) -> Iterator[str]:
    design, grid = fit.design, fit.design.grid
    outcomes = _several(len(design.diseases) - design.has_death, "disease")
    yield (
        f"We modelled first diagnoses of {outcomes}{', and death,' if design.has_death else ''} from age "
        f"{grid.start:g} to {grid.end:g}, in bins of {_several(grid.width, 'year')}, with a discrete-time model of "
        f"{_several(design.n_topics, 'topic')} (dxtopics {fit.idata.attrs['dxtopics_version']})."
    )
    yield (
        "In each bin one latent topic is active in a person and sets the hazard of every disease, and the chance of "
        "each topic depends on age and on the person's earlier diagnoses. Diagnoses at or before entry counted as "
        "history, not as events."
    )
    yield from _coding(fit)
    if design.history_only:
        yield f"A further {_several(len(design.history_only), 'code')} counted as history only."
    if left_out := fit.idata.attrs["codes_left_out"]:
        yield f"We left {_several(left_out, 'recorded code')} out of the model."
    if single := sum(map(bool, design.single_sex)):
        yield f"We restricted {_several(single, 'code')} to one sex."
    if design.strata:
        yield f"Each disease had its own offset for {_listed([column.name for column in design.strata])}."
    if design.covariates:
        yield f"The weights of the topics depended on {_listed([column.name for column in design.covariates])}."


def _coding(fit: Fit) -> Iterator[str]:
    if (coding := fit.design.coding) is None:
        return
    steps = [
        *["cut ICD codes to three characters"] * coding.roll_up,
        *["mapped codes to diseases"] * (coding.code_map is not None),
        *[f"counted a disease only once it was recorded on {coding.min_records} days"] * (coding.min_records > 1),
    ]
    if steps:
        yield f"We {_listed(steps)}."


def _priors(fit: Fit) -> Iterator[str]:
    priors = fit.design.priors
    if fit.design.n_topics > 1 and "affinity" not in priors.changed:
        shape = f"a normal prior with standard deviation {priors.affinity:.2g}"
        if priors.strong_share:
            shape = (
                f"a mixture of two normal priors: {priors.strong_share:.1%} were strong (mean "
                f"{priors.strong_mean:.2g}, standard deviation {priors.strong_sd:.2g}), and the rest had standard "
                f"deviation {priors.affinity:.2g}"
            )
        yield f"The affinities between topics and diseases, on the logit scale, had {shape}."
    if fit.design.n_topics > 1 and priors.evidence_slope not in (None, 1):
        yield f"An affinity acted {priors.evidence_slope:.2g} times as strongly on later activation as on hazards."
    yield (
        f"Age curves had Gaussian-process priors with a length scale of {priors.lengthscale:g} years, or "
        f"{priors.topic_lengthscale:g} years for the curve of a disease within a topic."
    )
    if priors.covariance:
        named = [f"{name} ({text})" for name, text in priors.covariance.items()]
        yield f"In place of that covariance, we chose one for {_listed(named)}."
    if priors.changed:
        named = [f"{name} as {text}" for name, text in priors.changed.items()]
        yield f"We changed the model in PyMC, declaring {_listed(named)}."


def _inference(fit: Fit) -> Iterator[str]:
    attrs, (chains, draws) = fit.idata.attrs, (fit.idata["posterior"].sizes[axis] for axis in ("chain", "draw"))
    seed = f" (seed {attrs['seed']})" if "seed" in attrs else ""
    if fit.method == "em":
        starts = fit.idata["em"]["start_log_posterior"].size if "em" in fit.idata else 1
        yield (
            f"We found the posterior mode by expectation–maximisation from {_several(starts, 'start')}{seed}, and took "
            "credible intervals from a Laplace approximation."
        )
    elif fit.method == "nuts":
        yield (
            f"We sampled the posterior with the No-U-Turn sampler, in {_several(chains, 'chain')} of "
            f"{_several(draws, 'draw')} after {_several(attrs['tune'], 'tuning step')}{seed}."
        )
    elif fit.method == "advi":
        yield (
            "We approximated the posterior by automatic differentiation variational inference, and kept "
            f"{_several(draws, 'draw')}{seed}."
        )
    else:
        yield f"We drew from the posterior in PyMC, in {_several(chains, 'chain')} of {_several(draws, 'draw')}."
    yield "The fit converged." if fit.converged else "The fit did not converge."
    if (factor := Factor.of(fit.idata)) is not None:
        sources = ["earlier diagnoses", *["covariates"] * bool(fit.design.covariates)]
        sources += ["time since entry"] * factor.has_entry
        yield (
            f"We multiplied each hazard by a log-linear factor for {_listed(sources)}, fitted after the topics with "
            "adaptive shrinkage."
        )
    if "recalibration_digest" in attrs:
        yield "We then refitted each disease's base rate in another cohort."


def question(fit: Fit, test: Cohort, result: Evaluation, at_age: AtAge, horizon: float, washout: float) -> str:
    """What was predicted, as a phrase."""
    if "at_age" in result.summary:
        start = f"age {_listed([f'{age:g}' for age in result.summary['at_age'].unique()])}"
    elif isinstance(at_age, Real):
        start = f"age {at_age:g}"
    else:
        start = "each person's own age" + (f" ({at_age})" if isinstance(at_age, str) else "")
    kind = "risks, with death competing," if fit.design.has_death and "died" in test.people else "net risks"
    hidden = f", after a washout of {_several(washout, 'year')}" if washout else ""
    return f"{kind} over {_several(horizon, 'year')} from {start}{hidden}"


def of_evaluation(result: Evaluation, question: str) -> str:
    outside = [name for name in result.summary["score"].unique() if name not in (MODEL, BASELINE)]
    rivals = _listed(["a Poisson regression on age and sex", *outside])
    extras = " We repeated this in subgroups." * ("subgroup" in result.summary)
    extras += " Decision curves show net benefit by threshold of risk." * bool(len(result.decisions))
    return (
        f"We evaluated {question} by the area under the ROC curve, the Brier score and calibration, against {rivals}. "
        "We allowed for censoring by inverse-probability weights from the Kaplan–Meier estimate, and took "
        f"{100 * result.interval:g}% confidence intervals from influence functions. Means are over the outcomes with "
        f"at least {result.min_cases} cases.{extras}"
    )
