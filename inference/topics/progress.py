"""A progress bar on standard error."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.util import find_spec

type Advance = Callable[[str], None]


@contextmanager
def progress_bar(show: bool | None, total: int | None = None) -> Iterator[Advance]:
    """Yield a function that advances the bar and sets its text. By default it shows in a terminal or a notebook."""
    if show is None:
        # In a notebook, Rich draws with ipywidgets, and warns without it.
        show = sys.stderr.isatty() or ("ipykernel" in sys.modules and find_spec("ipywidgets") is not None)
    if not show:
        yield lambda _: None
        return

    from rich import progress
    from rich.console import Console

    columns = (
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TimeElapsedColumn(),
    )
    with progress.Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task("Starting", total=total)
        yield lambda text: bar.update(task, advance=1, description=text)
