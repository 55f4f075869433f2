"""Matching the node and state names that people type against the declared ones."""

import difflib
from collections.abc import Collection, Iterable, Sequence

import numpy as np

from dxtopics.errors import DxtopicsError

_SPELLINGS = {True: ("true", "yes"), False: ("false", "no")}


def listing(names: Iterable[object], most: int = 8) -> str:
    """Join names with commas, cutting a long list short."""
    texts = [str(name) for name in names]
    return ", ".join(texts[:most]) + (f" and {len(texts) - most:,} more" if len(texts) > most else "")


def as_names(names: str | Iterable[str]) -> list[str]:
    """Let one name stand for a list of one."""
    return [names] if isinstance(names, str) else list(names)


def fold(name: object) -> str:
    """A name without its case and padding."""
    return " ".join(str(name).split()).casefold()


def as_number(name: object) -> float | None:
    """The number that a name spells, if any."""
    try:
        return float(str(name))
    except ValueError:
        return None


def match(name: object, known: Collection[str]) -> str | None:
    """Find the one known name that `name` spells, whatever its case, padding or number format."""
    if str(name) in known:
        return str(name)
    folded = fold(name)
    found = [candidate for candidate in known if fold(candidate) == folded]
    if not found and isinstance(name, bool | np.bool_):
        found = [candidate for candidate in known if fold(candidate) in (*_SPELLINGS[bool(name)], str(int(name)))]
    if not found and (number := as_number(name)) is not None:
        found = [candidate for candidate in known if as_number(candidate) == number]
    return found[0] if len(found) == 1 else None


def nearest(name: object, known: Iterable[str], cutoff: float = 0.5) -> str | None:
    """Find the known name that is most like `name`."""
    by_fold = {fold(candidate): candidate for candidate in known}
    close = difflib.get_close_matches(fold(name)[:200], by_fold, n=1, cutoff=cutoff)
    return by_fold[close[0]] if close else None


def unknown(name: object, known: Collection[str], kind: str, owner: str = "") -> str:
    """Say that there is no such node, state or axis, and which one may be meant."""
    close = nearest(name, known)
    hint = f" Did you mean {close!r}?" if close else ""
    return f"Unknown {kind} {str(name)[:80]!r}{f' of {owner!r}' if owner else ''}.{hint} Choose from: {listing(known)}."


def resolve(name: object, known: Collection[str], kind: str, owner: str = "") -> str:
    """Return the known name that `name` spells, or refuse it."""
    found = match(name, known)
    if found is None:
        raise DxtopicsError(unknown(name, known, kind, owner))
    return found


def resolve_all(names: str | Iterable[str], known: Collection[str], kind: str) -> list[str]:
    """Resolve several names, none of which may be repeated."""
    found = [resolve(name, known, kind) for name in as_names(names)]
    if (name := repeated(found)) is not None:
        raise DxtopicsError(f"The {kind} {name!r} is named twice. Name it once.")
    return found


def repeated(names: Sequence[str]) -> str | None:
    """Return the first name that occurs twice."""
    seen = set()
    for name in names:
        if name in seen:
            return name
        seen.add(name)
    return None
