"""Link models/ and inference/ under the package in an editable install, so that mypy and editors find them."""

import sys
from contextlib import suppress
from pathlib import Path

from setuptools import setup

if "editable_wheel" in sys.argv:
    for name in ("models", "inference"):
        with suppress(OSError):
            Path("dxtopics", name).symlink_to(Path("..", name), target_is_directory=True)
setup()
