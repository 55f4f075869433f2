"""The `dxtopics` command. Commands import what they need when they run, so that `--help` is instant."""

import atexit
import gc
import sys
import warnings

import typer

from dxtopics.cli.check import check
from dxtopics.cli.demo import demo
from dxtopics.cli.evaluation import evaluate, export, report
from dxtopics.cli.fitting import fit
from dxtopics.cli.prediction import predict, project
from dxtopics.cli.query import query
from dxtopics.cli.scores import scores
from dxtopics.cli.simulation import simulate
from dxtopics.cli.stopping import stopped_by_signals
from dxtopics.errors import DxtopicsError, printable

app = typer.Typer(
    help="Learn disease topics from first diagnoses, predict risks, and query Bayesian networks.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    # Tracebacks with local variables would print health records.
    pretty_exceptions_enable=False,
)
app.command()(demo)
app.command()(check)
app.command()(fit)
app.command()(predict)
app.command()(project)
app.command()(evaluate)
app.command()(report)
app.command()(export)
app.command()(scores)
app.command()(simulate)
app.command()(query)


def main() -> None:
    """Run the command line, turning bad input into one line and a non-zero exit code."""
    warnings.formatwarning = lambda message, *_, **__: f"warning: {_one_line(message)}\n"
    # Searching the libraries' objects for garbage, as they load and again at exit, is a third of a short command.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    try:
        with stopped_by_signals():
            app()
    except (DxtopicsError, OSError) as error:
        print("error:", _one_line(error), file=sys.stderr)
        sys.exit(1)


def _one_line(message: object) -> str:
    return printable(" ".join(str(message).split()))
