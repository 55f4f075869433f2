"""What the benchmarks share: planted cohorts on disk, and work measured in a process of its own."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

from cohorts import make_cohort


def write_cohort(folder: Path, people: int, diseases: int, clusters: int, seed: int, per_person: float = 8) -> Path:
    """A planted cohort as a folder that `read_cohort` reads."""
    folder.mkdir(parents=True)
    table, diagnoses, _ = make_cohort(people, diseases, clusters, seed, per_person)
    table.to_parquet(folder / "people.parquet")
    diagnoses.to_parquet(folder / "diagnoses.parquet")
    return folder


def timed[T](work: Callable[[], T]) -> tuple[T, float]:
    began = time.perf_counter()
    return work(), time.perf_counter() - began


def timed_with_processor[T](work: Callable[[], T]) -> tuple[T, float, float]:
    """The result, its seconds on the clock, and its seconds of processor time."""
    began = time.process_time()
    return *timed(work), time.process_time() - began


def run(command: list, cwd: Path | None = None, **environment: str) -> tuple[str, float, float]:
    """A command's output, its seconds, and its peak memory in GB."""
    began = time.perf_counter()
    # A child's peak starts from its parent's size at the fork, so a small interpreter stands in between.
    watcher = (
        "import resource, subprocess, sys; code = subprocess.call(sys.argv[1:]);"
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss); sys.exit(code)"
    )
    arguments = [sys.executable, "-S", "-c", watcher, *map(str, command)]
    done = subprocess.run(
        arguments, cwd=cwd, env=os.environ | environment, stdout=subprocess.PIPE, text=True, check=True
    )
    output, _, peak = done.stdout.rstrip().rpartition("\n")
    return output, time.perf_counter() - began, int(peak) / (1e9 if sys.platform == "darwin" else 1e9 / 1024)


def isolated(function: Callable, *arguments: object, **environment: str) -> tuple[object, float]:
    """The result of a benchmark's function in a new process, through JSON, and that process's peak memory in GB."""
    script = Path(function.__code__.co_filename).resolve()
    folders = [str(script.parent), str(Path(__file__).resolve().parent)]
    code = (
        f"import json, sys; sys.path[:0] = {folders!r}; import {script.stem};"
        f"print(json.dumps({script.stem}.{function.__name__}(*json.loads(sys.argv[1]))))"
    )
    output, _, peak = run([sys.executable, "-c", code, json.dumps(arguments, default=str)], **environment)
    return json.loads(output.splitlines()[-1]), peak
