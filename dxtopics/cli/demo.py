"""`dxtopics demo`."""

from dxtopics.files import check_writable

_HORIZON = 5


def demo() -> None:
    """Fit three topics to a real cohort (NAFLD), test them on held-out people, and save demo.nc and demo.html here."""
    import dxtopics as dx
    from dxtopics.inference.topics.interrupts import finished

    check_writable("demo.nc", "fit")
    check_writable("demo.html")
    cohort = dx.nafld()
    train, test = cohort.split(0.2, seed=0, groups="matched_set")
    entry, exit_ = cohort.people["entry_age"], cohort.people["exit_age"]
    ages = entry.min(), max(exit_.max(), entry.max() + _HORIZON)
    model = dx.TopicModel(train, n_topics=3, history_only=["nafld"], ages=ages)
    print(cohort, end="\n\n", flush=True)

    fit = finished(dx.fit(model))
    gain = fit.log_likelihood(test) - finished(dx.fit(model.with_topics(1))).log_likelihood(test)
    error = gain.std(ddof=1) / len(test) ** 0.5
    print(fit, end="\n\n")
    print(f"Held-out gain over one topic: {gain.mean():.3f} ± {error:.3f} nats a person, on {len(test):,} people.\n")
    print(dx.evaluate(fit, test, at_age="entry", horizon=_HORIZON), end="\n\n", flush=True)
    fit.save("demo.nc")
    print("Saved demo.nc")
    dx.report(fit, "demo.html", cohort=cohort, test=test, horizon=_HORIZON, title="Disease topics in the NAFLD cohort")
    print("Saved demo.html: open it in a browser.")
