"""The guard that every writer shares. No output replaces an input, and an output appears whole or not at all."""

import atexit
import os
import shutil
import signal
import stat
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Literal

from dxtopics.errors import DxtopicsError

type PathName = str | os.PathLike[str]
type Kind = Literal["fit", "network", "cohort"]

_OWNER_ONLY_FILE, _OWNER_ONLY_FOLDER = 0o600, 0o700

# Every file that this process has read.
_inputs: set[Path] = set()
# The exceptions: files that one kind of writer may make again, because this process wrote them or they are saved fits.
_remade_by: dict[Path, Kind] = {}


def real(path: PathName) -> Path:
    """Where a path leads, with `~` expanded and links followed."""
    return Path(os.path.realpath(Path(path).expanduser()))


def note_input(path: PathName, remade_by: Kind | None = None) -> Path:
    """Protect a file that is being read from every writer but `remade_by`, and return its real path."""
    _inputs.add(target := real(path))
    if remade_by:
        _remade_by[target] = remade_by
    return target


def check_writable(path: PathName, kind: Kind | None = None) -> Path:
    """Refuse a path that cannot, or must not, become a file. Call it before the work whose result goes there.

    Returns the real path.
    """
    target = real(path)
    with _explained(path):
        if not target.parent.is_dir():
            folder = target.parent if Path(path).is_symlink() else Path(path).parent
            raise DxtopicsError(f"Cannot write {path}: the folder {folder} does not exist.")
        if os.path.lexists(target):
            _check_replaceable(path, target, kind)
        else:
            _inputs.discard(target)
        # Permissions alone do not show a read-only disk.
        tempfile.TemporaryFile(dir=target.parent).close()
    return target


def _check_replaceable(path: PathName, target: Path, kind: Kind | None) -> None:
    if not target.is_file():
        raise DxtopicsError(f"Cannot write {path}: it is {'a folder' if target.is_dir() else 'not an ordinary file'}.")
    if (kind is None or _remade_by.get(target) != kind) and any(
        each.exists() and target.samefile(each) for each in _inputs
    ):
        raise DxtopicsError(
            f"Cannot write {path}: it was read as an input, and this would overwrite it. Choose another name."
        )
    if not os.access(target, os.W_OK):
        raise DxtopicsError(f"Cannot write {path}: it is read-only. Choose another name.")


def check_new_folder(path: PathName) -> Path:
    """Refuse a path that is not a new or empty folder that can be filled, and return the real path."""
    target = real(path)
    with _explained(path):
        if not target.is_dir():
            if target.exists():
                raise DxtopicsError(f"{path} is a file. Name a new or empty folder.")
            return check_writable(path)
        if any(target.iterdir()):
            raise DxtopicsError(f"The folder {path} is not empty. Name a new or empty folder, so that nothing is lost.")
        tempfile.TemporaryFile(dir=target).close()
    return target


def make_folder(path: PathName, *, private: bool) -> None:
    """Make a folder, and its parents, unless it exists. A new `private` one is for its owner only."""
    with _explained(path):
        real(path).mkdir(_OWNER_ONLY_FOLDER if private else 0o777, parents=True, exist_ok=True)


@contextmanager
def replaced_atomically(path: PathName, kind: Kind | None = None, *, private: bool = False) -> Iterator[Path]:
    """Yield a draft path, which takes the place of `path`, or of the file that it links to, if the block succeeds.

    A file that exists keeps its permissions. A new one that is `private` can be read by its owner only.
    """
    target = check_writable(path, kind)
    with _explained(path), _drafts_in(target.parent) as folder:
        draft = folder / Path(path).name
        yield draft
        # A network disk may report that it is full only now.
        with draft.open("rb+") as file:
            os.fsync(file)
        if target.exists():
            _copy_permissions(target, draft)
        elif private:
            draft.chmod(_OWNER_ONLY_FILE)
        draft.replace(target)
    if kind:
        _remade_by[target] = kind


@contextmanager
def filled_atomically(path: PathName, *, private: bool = False) -> Iterator[Path]:
    """Yield a draft folder, whose contents move into the new or empty folder `path` if the block succeeds."""
    target = check_new_folder(path)
    with _explained(path), _drafts_in(target if target.exists() else target.parent) as folder:
        yield folder
        make_folder(target, private=private)
        for entry in list(folder.iterdir()):
            entry.rename(target / entry.name)


def _copy_permissions(old: Path, new: Path) -> None:
    shutil.copystat(old, new)
    os.utime(new)
    if (group := old.stat().st_gid) != new.stat().st_gid:
        try:
            os.chown(new, -1, group)
        # What the old group might do must not pass to another.
        except PermissionError:
            new.chmod(new.stat().st_mode & ~stat.S_IRWXG)


@contextmanager
def _drafts_in(parent: Path) -> Iterator[Path]:
    """A hidden, owner-only folder that is removed however the block ends."""
    with _unwound_by_sigterm():
        folder = Path(tempfile.mkdtemp(prefix=".dxtopics-", dir=parent))
        try:
            yield folder
        finally:
            # Threads that outlive an interrupt cannot add files to a folder that has moved.
            with suppress(OSError):
                folder = folder.rename(f"{folder}-done")
            shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def _unwound_by_sigterm() -> Iterator[None]:
    """Make SIGTERM run `finally` blocks as it ends the process, unless the program handles that signal itself."""
    if threading.current_thread() is not threading.main_thread() or signal.getsignal(signal.SIGTERM) != signal.SIG_DFL:
        yield
        return

    def leave(number: int, _frame: object) -> None:
        signal.signal(number, signal.SIG_IGN)
        raise SystemExit(128 + number)

    signal.signal(signal.SIGTERM, leave)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)


@contextmanager
def _explained(path: PathName) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise DxtopicsError(f"Cannot write {path}: {error.strerror or error}.") from error


def find_room_for_pytensor() -> None:
    """Give PyTensor a temporary folder if it could not make its own, as with a secure container's read-only home."""
    # Path.home() would fail for a user who has no home at all.
    home, flags = Path(os.path.expanduser("~")), os.environ.get("PYTENSOR_FLAGS", "")  # noqa: PTH111
    is_chosen = "compiledir" in flags or "PYTENSORRC" in os.environ or os.access(home / ".pytensorrc", os.R_OK)
    if is_chosen or os.access(home, os.W_OK) or os.access(home / ".pytensor", os.W_OK):
        return
    with suppress(OSError):
        folder = tempfile.mkdtemp(prefix="dxtopics-pytensor-")
        atexit.register(shutil.rmtree, folder, ignore_errors=True)
        os.environ["PYTENSOR_FLAGS"] = f"base_compiledir={folder},{flags}".rstrip(",")
