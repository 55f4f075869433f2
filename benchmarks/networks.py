"""Exact inference against pyAgrum, on a folder of BIF files.

    python benchmarks/networks.py FOLDER [--only asia alarm] [--queries 20] [--cases 1000] [--timeout 120]

A query observes a fresh fifth of the nodes, at the states of a simulated case, and reads out every other marginal.
`predict` gives one target's distribution for cases that each observe their own fifth of the other nodes. pyAgrum runs
both of its junction-tree engines, with all its threads, and the faster one counts. It loops over the cases with its
target set, and its answers are left as its own tensors, while ours are turned into arrays. Each engine has a process of
its own, so that running out of time or memory is recorded as such. All answers are compared. Times are wall-clock.
"""

import argparse
import math
import multiprocessing
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

import dxtopics as dx

PEER_ENGINES = ("LazyPropagation", "ShaferShenoyInference")
PEER_MEMORY = 8 * 2**30


def timed(function, *arguments):
    start = time.perf_counter()
    result = function(*arguments)
    return time.perf_counter() - start, result


def workload(network, n_queries, n_cases):
    """Return the queries, the cases and their target, with nodes and states as positions."""
    rng = np.random.default_rng(0)
    drawn = dx.JunctionTree(network).simulate(1 + n_queries + n_cases, seed=0)
    codes = np.column_stack([drawn[node].cat.codes for node in network])
    fifth, target = max(1, round(len(network) / 5)), int(rng.integers(len(network)))
    everything = np.arange(len(network))

    def finding(case, among):
        return {int(node): int(case[node]) for node in rng.choice(among, fifth, replace=False)}

    queries = [finding(case, everything) for case in codes[: 1 + n_queries]]
    return queries, [finding(case, np.delete(everything, target)) for case in codes[1 + n_queries :]], target


def run_ours(path, queries, cases, target):
    # Start-up is paid once a process, not once a network.
    dx.JunctionTree(dx.chest_clinic()).predict(pd.DataFrame({"asia": ["yes"]}))
    reading, network = timed(dx.read_network, path)
    nodes, states = network.nodes, list(network.states.values())
    queries, cases = ([{nodes[n]: states[n][s] for n, s in one.items()} for one in part] for part in (queries, cases))

    def ask(engine, evidence):
        return [table.values for table in engine.observe(evidence).marginals().values()]

    building, engine = timed(dx.JunctionTree, network)
    times, answers = zip(*(timed(ask, engine, evidence) for evidence in queries), strict=True)
    yield {"read": reading, "first": building + times[0], "query": statistics.median(times[1:]), "answers": answers}
    table = pd.DataFrame(cases)
    runs = [timed(engine.predict, table, nodes[target]) for _ in range(3)]
    yield {"predict": statistics.median(seconds for seconds, _ in runs), "predicted": runs[0][1].to_numpy()}


def run_peer(engine_name, path, queries, cases, target):
    import pyagrum as gum

    resource.setrlimit(resource.RLIMIT_AS, (PEER_MEMORY, PEER_MEMORY))
    reading, network = timed(gum.loadBN, str(path))

    def ask(engine, evidence, wanted):
        engine.setEvidence(evidence)
        engine.makeInference()
        return [engine.posterior(node) for node in wanted]

    building, engine = timed(getattr(gum, engine_name), network)
    times, answers = [], []
    for evidence in queries:
        seconds, tensors = timed(ask, engine, evidence, [n for n in range(network.size()) if n not in evidence])
        times.append(seconds)
        answers.append([np.array(tensor.tolist()) for tensor in tensors])
    yield {"read": reading, "first": building + times[0], "query": statistics.median(times[1:]), "answers": answers}
    engine = getattr(gum, engine_name)(network)
    engine.setTargets({target})
    runs = [(seconds, found[0].tolist()) for seconds, found in (timed(ask, engine, c, [target]) for c in cases)]
    yield {"predict": sum(seconds for seconds, _ in runs), "predicted": np.array([found for _, found in runs])}


def _report(pipe, run, arguments):
    for stage in run(*arguments):
        pipe.send(stage)


def isolated(timeout, run, *arguments):
    """Return the results of the stages of `run` that finish, each within `timeout` seconds."""
    context = multiprocessing.get_context("spawn")
    receiver, sender = context.Pipe(duplex=False)
    process = context.Process(target=_report, args=(sender, run, arguments), daemon=True)
    process.start()
    sender.close()
    results = {}
    try:
        while receiver.poll(timeout):
            results |= receiver.recv()
    except EOFError:
        pass
    process.kill()
    process.join()
    return results


def compare(path, options):
    network = dx.read_network(path)
    work = workload(network, options.queries, options.cases)
    with tempfile.TemporaryDirectory() as folder:
        # Both read this copy, because pyAgrum reads neither gzip nor state names such as `<5`.
        network.save(copy := Path(folder, "network.bif"))
        ours = isolated(options.timeout, run_ours, copy, *work)
        peers = [isolated(options.timeout, run_peer, name, copy, *work) for name in PEER_ENGINES]
    row = {"network": path.name.split(".")[0], "nodes": len(network)}
    for measure in ("read", "first", "query", "predict"):
        theirs = min((peer[measure] for peer in peers if measure in peer), default=math.nan)
        row |= {f"{measure} ms": 1e3 * ours[measure], f"{measure} pyAgrum": 1e3 * theirs}
        if measure != "first":
            row[f"{measure} ratio"] = theirs / ours[measure]
    gaps = [np.abs(peer["predicted"] - ours["predicted"]).max() for peer in peers if "predicted" in peer]
    for peer in peers:
        for mine, theirs in zip(ours["answers"], peer.get("answers", ()), strict=False):
            gaps.append(np.abs(np.concatenate(mine) - np.concatenate(theirs)).max())
    # pyAgrum reads probabilities as float32, so the two agree to about 1e-6.
    return row | {"largest gap": max(gaps, default=math.nan)}


def first_command():
    with tempfile.TemporaryDirectory() as empty:
        command = [
            sys.executable,
            "-c",
            "from dxtopics.cli import main; main()",
            "query",
            "chest-clinic",
            "-e",
            "asia=yes",
        ]
        environment = os.environ | {"NUMBA_CACHE_DIR": empty}
        return timed(lambda: subprocess.run(command, env=environment, capture_output=True, check=True))[0]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, help="a folder of .bif or .bif.gz files")
    parser.add_argument("--only", nargs="+", help="names of networks")
    parser.add_argument("--queries", type=int, default=20)
    parser.add_argument("--cases", type=int, default=1000)
    parser.add_argument("--timeout", type=float, default=120, help="seconds for an engine's queries, and for its cases")
    options = parser.parse_args()
    paths = sorted([*options.folder.glob("*.bif"), *options.folder.glob("*.bif.gz")])
    paths = [path for path in paths if not options.only or path.name.split(".")[0] in options.only]
    if not paths:
        parser.error(f"{options.folder} holds no such BIF file")
    print(f"The first `dxtopics query chest-clinic`, with nothing compiled: {first_command():.2f} s", flush=True)
    rows = []
    for path in paths:
        rows.append(compare(path, options))
        print("{network}: query {query ratio:.1f}x, predict {predict ratio:.1f}x".format_map(rows[-1]), flush=True)
    table = pd.DataFrame(rows).set_index("network")
    print(table.to_string(float_format=lambda x: f"{x:,.0f}" if x >= 100 else f"{x:.3g}", na_rep="unfinished"))
    for measure in ("read", "query", "predict"):
        if len(ratios := table[f"{measure} ratio"].dropna()):
            print(
                f"{measure}: {statistics.geometric_mean(ratios):.1f} times faster by geometric mean over "
                f"{len(ratios)} networks; least on {ratios.idxmin()}, {ratios.min():.1f} times"
            )


if __name__ == "__main__":
    main()
