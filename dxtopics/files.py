"""Writing a file so that it appears whole or not at all."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from dxtopics.errors import DxtopicsError


def check_writable(path: str | os.PathLike[str]) -> Path:
    """Refuse a path that cannot become a file. Call it before a long computation whose result goes there."""
    path = Path(path)
    if not path.parent.is_dir():
        raise DxtopicsError(f"Cannot write {path}: the folder {path.parent} does not exist.")
    if path.is_dir():
        raise DxtopicsError(f"Cannot write {path}: it is a folder.")
    return path


@contextmanager
def replaced_atomically(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a draft path, which takes the place of `path` if the block succeeds."""
    path = check_writable(path)
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".dxtopics-") as folder:
        draft = Path(folder, path.name)
        yield draft
        draft.replace(path)
