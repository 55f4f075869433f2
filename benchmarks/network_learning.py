"""Learning a network's tables by EM, against pyAgrum's learner.

    python benchmarks/network_learning.py alarm.bif [--cases 10000] [--missing 0.3] [--from-scratch STEPS]

Both get the same simulated cases, with cells blanked at random, and add one imaginary case to every entry. pyAgrum
takes minutes, so by default it makes one step from our tables: if the two learners agree, that step moves nothing, and
its time is the least that pyAgrum could take. With `--from-scratch` it makes that many steps from its own start.
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
import pyagrum as gum

import dxtopics as dx


def timed(function):
    wall, cpu = time.perf_counter(), time.process_time()
    result = function()
    return f"{time.perf_counter() - wall:.2f} s ({time.process_time() - cpu:.2f} s of CPU)", result


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("network", type=Path)
    parser.add_argument("--cases", type=int, default=10_000)
    parser.add_argument("--missing", type=float, default=0.3)
    parser.add_argument("--from-scratch", type=int, metavar="STEPS")
    options = parser.parse_args()
    truth = dx.read_network(options.network)
    cases = dx.JunctionTree(truth).simulate(options.cases)
    cases = cases.mask(np.random.default_rng(1).random(cases.shape) < options.missing)
    arrows = list(truth.graph().edges)
    dx.learn_network(cases[:20], arrows)
    took, ours = timed(lambda: dx.learn_network(cases, arrows))
    print(f"dxtopics: {took}, {ours.iterations} steps, converged: {ours.converged}", flush=True)

    with tempfile.TemporaryDirectory() as folder:
        ours.save(Path(folder, "network.bif"), min_people=0)
        template = gum.loadBN(f"{folder}/network.bif")
        cases.to_csv(f"{folder}/cases.csv", index=False, na_rep="?")
        learner = gum.BNLearner(f"{folder}/cases.csv", template, ["?"])
    learner.useSmoothingPrior(1)
    learner.useEM(1e-12, 0.0)
    learner.EMsetMaxIter(1 + (options.from_scratch or 1))  # the last iteration only scores the tables
    learner.setNumberOfThreads(1)
    gum.initRandom(1)
    took, peer = timed(lambda: learner.learnParameters(template.dag() if options.from_scratch else template, False))
    print(f"pyAgrum: {took}, {learner.EMnbrIterations()} iterations")

    theirs = dx.Network(
        dx.Table(
            {node: truth.states[node]},
            peer.cpt(node).toarray(),
            {parent: truth.states[parent] for parent in peer.cpt(node).names[:0:-1]},
        )
        for node in truth
    )
    gaps = np.concatenate([abs(theirs[node].aligned(ours[node].axes) - ours[node].values).ravel() for node in truth])
    print(f"gaps between the tables: mean {gaps.mean():.2g}, largest {gaps.max():.2g}")
    for name, network in ("dxtopics", ours), ("pyAgrum", theirs):
        prior = sum(np.log(table.values).sum() for table in network.tables.values())
        likelihood = dx.compare({name: dx.Network(network.tables.values())}, test=cases)["elpd"].item()
        print(f"{name}: log posterior, which both maximise, {likelihood + prior:.2f}")


if __name__ == "__main__":
    main()
