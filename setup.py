"""Install models/ and inference/ as subpackages of dxtopics."""

import sys
from contextlib import suppress
from pathlib import Path

from setuptools import find_packages, setup

OUTSIDE = ("models", "inference")

# An editable install links them under the package, so that mypy and editors find them.
if "editable_wheel" in sys.argv:
    for name in OUTSIDE:
        with suppress(OSError):
            Path("dxtopics", name).symlink_to(Path("..", name), target_is_directory=True)

inside = find_packages(include=["dxtopics*"], exclude=[f"dxtopics.{name}*" for name in OUTSIDE])
setup(packages=inside + [f"dxtopics.{name}" for name in find_packages(include=[f"{name}*" for name in OUTSIDE])])
