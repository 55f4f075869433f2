"""`dxtopics demo`."""


def demo() -> None:
    """Fit three topics to a real cohort (NAFLD), test them on held-out people, and save demo.nc here."""
    import dxtopics as dx

    cohort = dx.nafld()
    train, test = cohort.split(0.2, seed=0, groups="matched_set")
    ages = cohort.people["entry_age"].min(), cohort.people["exit_age"].max()
    model = dx.TopicModel(train, n_topics=3, history_only=["nafld"], ages=ages)
    print(cohort, end="\n\n", flush=True)

    fit = dx.fit(model)
    gain = fit.log_likelihood(test) - dx.fit(model.with_topics(1)).log_likelihood(test)
    error = gain.std(ddof=1) / len(test) ** 0.5
    print(fit, end="\n\n")
    print(f"Held-out gain over one topic: {gain.mean():.3f} ± {error:.3f} nats a person, on {len(test):,} people.")
    fit.save("demo.nc")
    print("Saved demo.nc")
