"""Time `read_cohort` on a large shuffled CSV file against DuckDB's bare minimum date by person and code.

    python benchmarks/reading.py --people 500000 --rows 50000000

Each reader runs in a fresh process, so that its peak memory is its own. The same is then done with ten times fewer
people and rows. The files go in a temporary folder (1.2 GB at the size above), which is removed.
"""

import argparse
import multiprocessing
import resource
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple


class Measurement(NamedTuple):
    seconds: float
    cpu_seconds: float
    peak_gb: float
    pairs: int


def write_tables(folder: Path, people: int, rows: int, long_ids: bool) -> int:
    """Each row picks a person at random, and one of that person's 40 draws from 1,500 codes of uneven frequency."""
    import duckdb

    def person(number: str) -> str:
        return f"md5(({number})::VARCHAR)" if long_ids else f"1000000 + {number}"

    with duckdb.connect() as connection:
        connection.sql(f"""
            SELECT {person("i")} AS person, DATE '1940-01-01' + (hash(8 * i + 1) % 11000)::INT AS birth_date,
                   DATE '2006-01-01' + (hash(8 * i + 2) % 1800)::INT AS entry_date, DATE '2022-10-31' AS exit_date,
                   if(hash(8 * i + 3) % 2 = 0, 'female', 'male') AS sex
            FROM range({people}) t(i)
        """).write_csv(str(folder / "people.csv"))
        connection.sql(f"""
            SELECT {person("p")} AS person, printf('%c%02d.%d', 65 + c // 100, c % 100, c % 7) AS code,
                   DATE '1997-01-01' + (hash(8 * i + 6) % 9400)::INT AS date
            FROM (SELECT i, hash(8 * i + 4) % {people} AS p,
                         floor(1500 * pow(hash(8 * {rows} + p * 40 + hash(8 * i + 5) % 40) % 1000000 / 1e6, 2))::INT
                             AS c
                  FROM range({rows}) t(i))
        """).write_csv(str(folder / "diagnoses.csv"))
    return (folder / "diagnoses.csv").stat().st_size


def measure(work: Callable[[], int]) -> Measurement:
    start, cpu = time.perf_counter(), time.process_time()
    pairs = work()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return Measurement(time.perf_counter() - start, time.process_time() - cpu, peak / 1e9, pairs)


def time_duckdb(folder: Path) -> Measurement:
    import duckdb

    connection = duckdb.connect(config={"temp_directory": str(folder / "spill")})
    connection.execute("SET enable_progress_bar = false")
    query = "CREATE TABLE firsts AS SELECT person, code, min(date) FROM read_csv(?) GROUP BY person, code"
    return measure(lambda: connection.execute(query, [str(folder / "diagnoses.csv")]).fetchall()[0][0])


def time_dxtopics(folder: Path) -> Measurement:
    import pandas as pd

    from dxtopics.cohort import read_cohort

    # Imports and compilation are paid once, whatever the size, and are left out for both readers.
    one = pd.DataFrame({"person": ["1"], "code": "A", "age": 1.0, "entry_age": 0.0, "exit_age": 2.0})
    read_cohort(one, people=one)
    return measure(lambda: len(read_cohort(folder / "diagnoses.csv", people=folder / "people.csv").diagnoses))


def in_fresh_process[T](function: Callable[..., T], *arguments: object) -> T:
    with ProcessPoolExecutor(1, mp_context=multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def compare(people: int, rows: int, long_ids: bool = False) -> tuple[Measurement, Measurement]:
    with tempfile.TemporaryDirectory() as folder:
        size = in_fresh_process(write_tables, Path(folder), people, rows, long_ids)
        theirs, ours = (in_fresh_process(reader, Path(folder)) for reader in (time_duckdb, time_dxtopics))
    if ours.pairs != theirs.pairs:
        raise SystemExit(f"The readers disagree: {ours.pairs:,} first diagnoses against {theirs.pairs:,}.")
    print(f"{people:,} people, {rows:,} rows, {size / 1e6:,.0f} MB, {ours.pairs:,} first diagnoses")
    for name, result in (("DuckDB", theirs), ("dxtopics", ours)):
        print(f"  {name:9}{result.seconds:7.2f} s{result.cpu_seconds:8.2f} s of CPU{result.peak_gb:7.2f} GB")
    print(f"  ratio    {ours.seconds / theirs.seconds:7.2f}  {ours.cpu_seconds / theirs.cpu_seconds:8.2f}")
    return theirs, ours


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--people", type=int, default=500_000)
    parser.add_argument("--rows", type=int, default=50_000_000)
    parser.add_argument("--long-ids", action="store_true", help="use 32-character ids, as long as UUIDs")
    arguments = parser.parse_args()
    _, large = compare(arguments.people, arguments.rows, arguments.long_ids)
    _, small = compare(arguments.people // 10, arguments.rows // 10, arguments.long_ids)
    print(
        f"Ten times the rows took {large.seconds / small.seconds:.1f} times as long "
        f"({large.cpu_seconds / small.cpu_seconds:.1f} times the CPU)."
    )
