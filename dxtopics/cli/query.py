"""`dxtopics query`: exact answers from a Bayesian network."""

from __future__ import annotations

import json
import math
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal, NamedTuple, cast

import typer

from dxtopics.errors import DxtopicsError
from dxtopics.files import note_input

if TYPE_CHECKING:
    from dxtopics.inference.networks.engine import Engine

BUILT_IN = "chest-clinic"
_TINY_ENTRIES, _TINY_NODES, _ENTRIES_PER_GB = 2**18, 18, 2**27


class _Answer(NamedTuple):
    fields: dict[str, object]  # for --json
    lines: list[str]


def query(
    network: Annotated[
        str, typer.Argument(metavar="NETWORK", help=f"A BIF, Hugin .net, XMLBIF or XDSL file, or '{BUILT_IN}'.")
    ],
    evidence: Annotated[
        list[str] | None,
        typer.Option("--evidence", "-e", metavar="NODE=STATE", help="An observed state. Repeat it, or use commas."),
    ] = None,
    soft: Annotated[
        list[str] | None,
        typer.Option(metavar="NODE=W1,W2,...", help="Soft evidence: a likelihood for each state, in order."),
    ] = None,
    do: Annotated[
        list[str] | None,
        typer.Option(metavar="NODE=STATE", help="An intervention: set NODE from outside, whatever its parents are."),
    ] = None,
    target: Annotated[
        list[str] | None,
        typer.Option("--target", "-t", metavar="NODE", help="A node to ask about. By default, all unobserved ones."),
    ] = None,
    joint: Annotated[bool, typer.Option("--joint", help="Give the targets' joint distribution.")] = False,
    given: Annotated[
        list[str] | None, typer.Option(metavar="NODE", help="Give the targets' distribution for each state of NODE.")
    ] = None,
    most_probable: Annotated[
        bool, typer.Option("--most-probable", help="Give the likeliest state of all unobserved nodes together.")
    ] = False,
    informative: Annotated[
        bool, typer.Option("--informative", help="Rank the unobserved nodes by what they would tell of the --target.")
    ] = False,
    cases: Annotated[
        Path | None, typer.Option(help="A table with one case a row and one node a column; each case is answered.")
    ] = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="Where the answers for --cases go: .csv, .tsv or .parquet.")
    ] = None,
    encoding: Annotated[str, typer.Option(help="The text encoding of --cases.")] = "utf-8",
    sheet: Annotated[str | None, typer.Option(help="The sheet, where --cases is a workbook.")] = None,
    impossible: Annotated[
        str, typer.Option(metavar="raise|nan", help="Whether an impossible case is an error or gets empty cells.")
    ] = "raise",
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, with all digits.")] = False,
    memory_gb: Annotated[float, typer.Option(help="The most memory that a query's tables may take.")] = 2.0,
) -> None:
    """Query a Bayesian network exactly, as in: dxtopics query chest-clinic --evidence asia=yes"""
    import dxtopics as dx

    _check_options(bool(target), joint or bool(given), most_probable, informative, as_json, cases, output)
    net = dx.chest_clinic() if network == BUILT_IN and not Path(network).exists() else dx.read_network(network)
    interventions = _findings(do or [], [], net.states)
    net = net.do(interventions) if interventions else net
    # A tiny network's joint table answers one query at once, where the junction tree must first compile or load.
    is_tiny = math.prod(map(len, net.states.values())) <= min(_TINY_ENTRIES, memory_gb * _ENTRIES_PER_GB)
    engine = (
        dx.BruteForce(net) if is_tiny and len(net) <= _TINY_NODES and not cases else dx.JunctionTree(net, memory_gb)
    )
    seen = engine.observe(_findings(evidence or [], soft or [], net.states))
    targets, conditions = _split(target, net.nodes) or None, _split(given, net.nodes)
    if cases and output:
        _answer_cases(seen, cases, encoding, sheet, targets, output, impossible)
    elif most_probable:
        _show(seen, _explanation(seen), interventions, as_json)
    elif targets and informative:
        _show(seen, _information(seen, targets), interventions, as_json)
    elif targets and (joint or conditions):
        _show(seen, _table(seen, targets, conditions), interventions, as_json)
    else:
        _show(seen, _marginals(seen, targets), interventions, as_json)


def _check_options(
    target: bool,
    table: bool,
    most_probable: bool,
    informative: bool,
    as_json: bool,
    cases: Path | None,
    output: Path | None,
) -> None:
    if (table or informative) and not target:
        raise DxtopicsError("--joint, --given and --informative need a --target.")
    if table and informative:
        raise DxtopicsError("--informative ranks nodes for one --target. Leave out --joint and --given.")
    if most_probable and target:
        raise DxtopicsError("--most-probable is about all unobserved nodes, so it takes no --target.")
    if cases and (table or most_probable or informative or as_json):
        raise DxtopicsError(
            "--cases gives a table of marginals. Leave out --joint, --given, --most-probable, --informative and --json."
        )
    if (cases is None) != (output is None):
        raise DxtopicsError("--cases and --output go together: the answers for the cases are written to the output.")


def _explanation(seen: Engine) -> _Answer:
    best = seen.most_probable()
    lines = [f"{node} = {state}" for node, state in best.states.items()]
    lines.append(f"P(this | evidence) = {_chance(best.probability, best.log_probability)}")
    return _Answer({"most_probable": best._asdict()}, lines)


def _information(seen: Engine, targets: list[str]) -> _Answer:
    if len(targets) > 1:
        raise DxtopicsError("--informative takes one --target.")
    found = seen.most_informative(targets[0])
    width = max(map(len, found.index), default=0)
    lines = [f"{node:{width}}  {bits:.5f} bits  {share:6.1%}" for node, bits, share in found.itertuples()]
    return _Answer({"informative": found.to_dict("index")}, lines)


def _table(seen: Engine, targets: list[str], conditions: list[str]) -> _Answer:
    table = seen.conditional(targets, conditions)
    cells = [None if math.isnan(value) else value for value in table.values.ravel().tolist()]
    return _Answer({"table": {"states": table.states, "given": table.given, "values": cells}}, [table.flat()])


def _marginals(seen: Engine, targets: list[str] | None) -> _Answer:
    tables = seen.marginals(targets)
    found = {node: dict(zip(table.states[node], table.values.tolist(), strict=True)) for node, table in tables.items()}
    width = max(map(len, found), default=0)
    lines = [
        f"{n:{width}}  " + "  ".join(f"{s} {p:<9.7g}" for s, p in row.items()).rstrip() for n, row in found.items()
    ]
    return _Answer({"marginals": found}, lines)


def _show(seen: Engine, answer: _Answer, interventions: dict[str, object], as_json: bool) -> None:
    if as_json:
        head = {"evidence": seen.evidence, "probability": seen.probability, "log_probability": seen.log_probability}
        print(
            json.dumps(
                {"do": interventions} | head | answer.fields if interventions else head | answer.fields, indent=2
            )
        )
        return
    if seen.evidence:
        print(f"P(evidence) = {_chance(seen.probability, seen.log_probability)}")
    for line in answer.lines:
        print(line)


def _chance(probability: float, log_probability: float) -> str:
    return f"{probability:.7g}" if probability > 0 else f"exp({log_probability:.7g})"


def _split(items: list[str] | None, nodes: tuple[str, ...]) -> list[str]:
    return [name for item in items or [] for name in ([item] if item in nodes else item.split(","))]


def _findings(hard: list[str], soft: list[str], states: dict[str, tuple[str, ...]]) -> dict[str, object]:
    from dxtopics.models.networks.names import resolve_all

    pairs: list[tuple[str, object]] = []
    for item in hard:
        node, _, state = item.partition("=")
        # A state's own name may hold a comma or an equals sign, as `>=7.5` does.
        for part in [item] if state in states.get(node, ()) else item.split(","):
            node, sign, state = part.partition("=")
            if not sign:
                raise DxtopicsError(f"Write NODE=STATE, such as asia=yes, not {part!r}.")
            pairs.append((node, state))
    for item in soft:
        node, _, weights = item.partition("=")
        pairs.append((node, weights.split(",")))
    nodes = resolve_all([node for node, _ in pairs], states, "node")
    return {node: finding for node, (_, finding) in zip(nodes, pairs, strict=True)}


def _answer_cases(
    seen: Engine,
    cases: Path,
    encoding: str,
    sheet: str | None,
    targets: list[str] | None,
    output: Path,
    impossible: str,
) -> None:
    from dxtopics.cohort.writing import table_format, write_table
    from dxtopics.models.networks.cases import load_cases
    from dxtopics.models.networks.names import match

    note_input(cases)
    table_format(output)
    table = load_cases(seen.network, cases, encoding, sheet)
    found = seen.predict(table, targets, impossible=cast(Literal["raise", "nan"], impossible))
    found.columns = [f"{node}={state}" for node, state in found.columns]
    # The other columns, such as an id, come along so that the answers can be joined to their cases.
    others = table.loc[:, [match(column, seen.network.nodes) is None for column in table.columns]]
    answers = others.loc[:, ~others.columns.duplicated() & ~others.columns.isin(found.columns)].join(found)
    write_table(answers if len(others.columns) else answers.reset_index(), output)
    print(f"Wrote the answers for {len(found):,} cases to {output}.")
