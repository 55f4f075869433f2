"""Compiled functions that are kept on disk, and compiled again when any source that went into them changes."""

import hashlib
import re
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

from numba import njit

_IMPORT = re.compile(r"^from (dxtopics[\w.]*) import (\([^)]*\)|.*)", re.MULTILINE)


def cached[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Compile a function that releases the GIL, and keep its machine code wherever numba can write.

    numba notices changes only to the function's own file, and names its cache after the function. So the name gains a
    digest of every file that the function's module imports.
    """
    function.__qualname__ += f"_{source_digest(function.__module__):x}"
    # Nothing calls these through a C pointer, so that wrapper would only add to the compile time.
    options: dict[str, Any] = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
    try:
        result: Callable[P, R] = njit(cache=True, **options)(function)
    # No folder is writable, as in a secure container, so each process compiles for itself.
    except RuntimeError:
        result = njit(**options)(function)
    return result


@cache
def source_digest(module: str) -> int:
    """A digest of a loaded module's source, and of all the package's modules that it imports, however indirectly."""
    sources: dict[str, str] = {}
    waiting = [module]
    while waiting:
        name = waiting.pop()
        if name in sources or name not in sys.modules:
            continue
        sources[name] = Path(str(sys.modules[name].__file__)).read_text(encoding="utf-8")
        for parent, names in _IMPORT.findall(sources[name]):
            waiting += [parent, *(f"{parent}.{word}" for word in re.findall(r"\w+", names))]
    text = "".join(sources[name] for name in sorted(sources))
    return int.from_bytes(hashlib.sha256(text.encode()).digest()[:8])
