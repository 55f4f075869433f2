"""The cohort generators, borrowed from the tests."""

import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "tests" / "support"))

from direct_cohorts import TARGET, scored_cohort
from model_cohorts import clear_topics
from planted import make_cohort

__all__ = ["TARGET", "clear_topics", "make_cohort", "scored_cohort"]
