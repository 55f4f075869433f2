"""`dxtopics query`: exact answers from a Bayesian network."""

from __future__ import annotations

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from dxtopics.errors import DxtopicsError
from dxtopics.files import note_input

if TYPE_CHECKING:
    import pandas as pd

    from dxtopics.inference.networks.engine import Engine

BUILT_IN = "chest-clinic"


def query(
    network: Annotated[
        str, typer.Argument(metavar="NETWORK", help=f"A BIF or Hugin .net file, gzipped or not, or '{BUILT_IN}'.")
    ],
    evidence: Annotated[
        list[str] | None,
        typer.Option("--evidence", "-e", metavar="NODE=STATE", help="An observed state. Repeat it, or use commas."),
    ] = None,
    soft: Annotated[
        list[str] | None,
        typer.Option(metavar="NODE=W1,W2,...", help="Soft evidence: a likelihood for each state, in order."),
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

    if (joint or given) and not target:
        raise DxtopicsError("--joint and --given need at least one --target.")
    if most_probable and target:
        raise DxtopicsError("--most-probable is about all unobserved nodes, so it takes no --target.")
    if cases and (joint or given or most_probable or as_json):
        raise DxtopicsError(
            "--cases gives a table of marginals. Leave out --joint, --given, --most-probable and --json."
        )
    if (cases is None) != (output is None):
        raise DxtopicsError("--cases and --output go together: the answers for the cases are written to the output.")
    net = dx.chest_clinic() if network == BUILT_IN and not Path(network).exists() else dx.read_network(network)
    seen = dx.JunctionTree(net, memory_gb).observe(_findings(evidence or [], soft or [], net.states))
    targets, conditions = _split(target, net.nodes) or None, _split(given, net.nodes)
    if cases and output:
        from dxtopics.cohort.writing import table_format
        from dxtopics.models.networks.cases import load_cases

        note_input(cases)
        table_format(output)
        _answer_cases(seen, load_cases(net.states, cases, encoding, sheet), targets, output, impossible)
        return

    answer: dict[str, Any]
    if most_probable:
        best = seen.most_probable()
        answer = {"most_probable": best._asdict()}
        lines = [f"{node} = {state}" for node, state in best.states.items()]
        lines.append(f"P(this | evidence) = {_chance(best.probability, best.log_probability)}")
    elif targets and (joint or conditions):
        table = seen.conditional(targets, conditions)
        cells = [None if value != value else value for value in table.values.ravel().tolist()]
        answer = {"table": {"states": table.states, "given": table.given, "values": cells}}
        lines = [table.flat()]
    else:
        found = {node: dict(zip(t.states[node], t, strict=True)) for node, t in seen.marginals(targets).items()}
        answer, width = {"marginals": found}, max(map(len, found), default=0)
        lines = [
            f"{n:{width}}  " + "  ".join(f"{s} {p:<9.7g}" for s, p in row.items()).rstrip() for n, row in found.items()
        ]
    if as_json:
        head = {"evidence": seen.evidence, "probability": seen.probability, "log_probability": seen.log_probability}
        print(json.dumps(head | answer, indent=2))
    else:
        print(
            "\n".join(
                [f"P(evidence) = {_chance(seen.probability, seen.log_probability)}"] * bool(seen.evidence) + lines
            )
        )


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
                raise DxtopicsError(f"Write evidence as NODE=STATE, such as asia=yes, not {part!r}.")
            pairs.append((node, state))
    for item in soft:
        node, _, weights = item.partition("=")
        pairs.append((node, weights.split(",")))
    nodes = resolve_all([node for node, _ in pairs], states, "node")
    return {node: finding for node, (_, finding) in zip(nodes, pairs, strict=True)}


def _answer_cases(seen: Engine, table: pd.DataFrame, targets: list[str] | None, output: Path, impossible: Any) -> None:
    from dxtopics.cohort.writing import write_table
    from dxtopics.models.networks.names import match

    found = seen.predict(table, targets, impossible=impossible)
    found.columns = [f"{node}={state}" for node, state in found.columns]
    # The other columns, such as an id, come along so that the answers can be joined to their cases.
    others = table.loc[:, [match(column, seen.network.nodes) is None for column in table.columns]]
    answers = others.loc[:, ~others.columns.duplicated() & ~others.columns.isin(found.columns)].join(found)
    write_table(answers if len(others.columns) else answers.reset_index(), output)
    print(f"Wrote the answers for {len(found):,} cases to {output}.")
