"""Time every feature through Python and the command line, cold and warm, with peak memory.

Cold is the first call with no compiled code on disk. Warm is the next call, or for a command the next process.
"""

import argparse
import atexit
import sys
import tempfile
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from measuring import isolated, run, timed, write_cohort

import dxtopics as dx


class Shape(NamedTuple):
    people: int
    diseases: int
    topics: int
    diagnoses: int  # a person, with repeats: 78 of 500 diseases make 61 first ones

    @property
    def held_out(self) -> int:
        return max(self.people // 20, 1000)


SHAPES = {
    "small": Shape(1_000, 20, 2, 8),
    "usual": Shape(10_000, 348, 21, 8),
    "wide": Shape(30_000, 1_800, 50, 25),
    "sick": Shape(20_000, 500, 12, 78),
    "million": Shape(1_000_000, 200, 8, 8),
}
QUESTION = {"at_age": 60, "horizon": 10}
# Sampling tens of thousands of parameters takes hours, so these run only on the shapes named.
ONLY_ON = {"fit nuts": {"small"}, "pymc sample": {"small"}, "fit advi": {"small", "usual"}}


def python_features(folder: Path, topics: int) -> dict[str, Callable[[], Callable[[], Any]]]:
    """For each feature, a function that prepares and returns the call to time."""

    def given(work: Callable[..., Any], *needs: Callable[[], Any]) -> Callable[[], Callable[[], Any]]:
        def prepare() -> Callable[[], Any]:
            ready = [need() for need in needs]
            return lambda: work(*ready)

        return prepare

    def train() -> dx.Cohort:
        return dx.read_cohort(folder / "train")

    def test() -> dx.Cohort:
        return dx.read_cohort(folder / "test")

    def fit() -> dx.Fit:
        return dx.load(folder / "fit.nc")

    def fit_by(method: str) -> Callable[[dx.Cohort], dx.Fit]:
        return lambda cohort: dx.fit(dx.TopicModel(cohort, topics), method)

    def sample(cohort: dx.Cohort) -> Any:
        import pymc as pm

        return pm.sample(200, tune=200, chains=2, model=dx.TopicModel(cohort, topics).to_pymc(), quiet=True)

    def fit_on_cluster() -> Callable[[], dx.Fit]:
        from distributed import Client

        cohort, client = train(), Client(n_workers=2, threads_per_worker=1, dashboard_address=None)
        atexit.register(client.close)
        return lambda: dx.fit(dx.TopicModel(cohort, topics), client=client)

    def first_save() -> Callable[[], None]:
        made = fit_by("em")(train())
        return lambda: dx.Fit(made.design, made.idata.copy(), made.model).save(folder / "fit.nc")

    def query(network: dx.Network) -> Any:
        return dx.JunctionTree(network).observe({"asia": "yes", "dysp": "yes"}).marginals()

    return {
        "read": given(train),
        "fit em": given(fit_by("em"), train),
        # It works out the intervals, and the features below read its file.
        "save": first_save,
        "load": given(fit),
        "fit on two workers": fit_on_cluster,
        "fit advi": given(fit_by("advi"), train),
        "fit nuts": given(fit_by("nuts"), train),
        "pymc sample": given(sample, train),
        "log-likelihood": given(dx.Fit.log_likelihood, fit, train),
        "population activation": given(dx.Fit.population_activation, fit, train),
        "activation": given(dx.Fit.activation, fit, test),
        "predict": given(lambda *both: dx.Fit.predict(*both, **QUESTION), fit, test),
        "evaluate": given(lambda *both: dx.evaluate(*both, **QUESTION), fit, test),
        "compare": given(lambda one, other, people: dx.compare({1: one, 2: other}, test=people), fit, fit, test),
        "simulate": given(lambda one: dx.simulate(one, 10_000), fit),
        "hazard intervals": given(lambda: fit().hazards(0.9)),
        "predictive checks": given(dx.predictive_checks, fit, test),
        "report": given(lambda one, people: dx.report(one, folder / "report.html", test=people, **QUESTION), fit, test),
        "query": given(query, dx.chest_clinic),
    }


def commands(topics: int) -> dict[str, str]:
    question = "--at-age 60 --horizon 10"
    return {
        "read": "check train",
        "fit em": f"fit train --topics {topics} --out again.nc",
        "fit advi": f"fit train --topics {topics} --out again.nc --method advi",
        "fit nuts": f"fit train --topics {topics} --out again.nc --method nuts",
        "predict": f"predict fit.nc test {question} --out risks.parquet",
        "evaluate": f"evaluate fit.nc test {question}",
        "simulate": "simulate fit.nc --people 10000 --format parquet --out simulated-{run}",
        "report": f"report fit.nc test {question}",
        "query": "query chest-clinic --evidence asia=yes --evidence dysp=yes",
    }


def twice(feature: str, folder: str, topics: int) -> list[float]:
    warnings.simplefilter("ignore", dx.DxtopicsWarning)
    work = python_features(Path(folder), topics)[feature]()
    return [timed(work)[1], timed(work)[1]]


def measure(name: str, wanted: list[str], cold: bool, seed: int, folder: Path) -> None:
    people, diseases, topics, diagnoses = shape = SHAPES[name]
    cohort = dx.read_cohort(write_cohort(folder / "all", people + shape.held_out, diseases, topics, seed, diagnoses))
    cohort.take(range(shape.held_out)).write(folder / "test", "parquet")
    cohort.take(range(shape.held_out, len(cohort))).write(folder / "train", "parquet")
    del cohort
    print(
        f"\n{name}: {shape}\n{'':24}{'Python: first':>14}{'warm':>9}{'GB':>6}{'command: first':>17}{'warm':>9}{'GB':>6}"
    )
    for number, feature in enumerate(python_features(folder, topics)):
        if name not in ONLY_ON.get(feature, SHAPES) or (wanted and feature not in [*wanted, "save"]):
            continue

        def cache(interface: str, number: int = number) -> dict[str, str]:
            empty = folder / f"cache-{number}-{interface}"
            return {"NUMBA_CACHE_DIR": str(empty), "PYTENSOR_FLAGS": f"base_compiledir={empty}"} if cold else {}

        (first, warm), peak = isolated(twice, feature, folder, topics, **cache("python"))
        row = f"{feature:24}{first:>14.2f}{warm:>9.3f}{peak:>6.2f}"
        if line := commands(topics).get(feature):
            command = [Path(sys.executable).with_name("dxtopics"), *line.split()]
            runs = [run([str(word).format(run=n) for word in command], folder, **cache("command")) for n in range(2)]
            row += f"{runs[0][1]:>17.2f}{runs[1][1]:>9.2f}{runs[1][2]:>6.2f}"
        print(row, flush=True)


def start_up(folder: Path) -> None:
    program = Path(sys.executable).with_name("dxtopics")
    for name, command in {
        "import dxtopics": [sys.executable, "-c", "import dxtopics"],
        "dxtopics --help": [program, "--help"],
        "dxtopics demo": [program, "demo"],
    }.items():
        first, second = (run(command, folder, NUMBA_CACHE_DIR=str(folder / "cache"))[1] for _ in range(2))
        print(f"{name}: {first:.2f} s cold, {second:.2f} s warm", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shapes", nargs="*", choices=SHAPES, default=list(SHAPES))
    parser.add_argument("--features", nargs="+", default=[], help="by default, all")
    parser.add_argument("--cold", nargs="*", choices=SHAPES, default=["small"], help="the shapes to start cold on")
    parser.add_argument("--seed", type=int, default=41)
    args = parser.parse_args()
    print("Seconds. Activation, predict, evaluate, compare and report are for a twentieth as many people, or 1,000.")
    with tempfile.TemporaryDirectory() as scratch:
        if not args.features:
            start_up(Path(scratch))
        for name in args.shapes:
            measure(name, args.features, name in args.cold, args.seed, Path(scratch, name))
