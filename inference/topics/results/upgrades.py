"""The steps that bring a saved fit from each released format version to the next, as it is loaded."""

from collections.abc import Callable
from typing import Any

import xarray as xr

from dxtopics.cohort import hierarchy
from dxtopics.models.topics.design import AgeGrid
from dxtopics.models.topics.priors import FIXED_SCALES, FROM_STRONG

# A design as it is saved in JSON.
type Settings = dict[str, Any]


def _from_version_1(settings: Settings, tree: xr.DataTree) -> None:
    # From version 2 a design lists its terms, so any that a later release adds is switched off for it.
    settings["terms"] = [
        *("age_trend", "disease_age", "stratum_effect", "topic_level", "affinity", "topic_age"),
        *("baseline", "baseline_age", "covariate_effect", "carryover", "evidence_weight", "decay"),
    ]
    # The processes over age had one covariance.
    tree["design"]["age_bases"] = tree["design"]["age_basis"].expand_dims(process=3)
    # ψ was one normal.
    settings["priors"] |= FROM_STRONG | {"group_affinity": FIXED_SCALES["group_affinity"]}
    tree.attrs["levels_pooled"] = 0
    codes = [*settings["diseases"], *settings["history_only"]]
    settings["groups"] = [(*hierarchy(code), "")[0] for code in codes]
    settings |= {"codes_seen": len(codes) + int(tree.attrs["codes_left_out"]), "only_sex": "", "censoring": []}
    settings |= {"blocks": [""] * len(codes), "pools": []}
    grid = AgeGrid(**settings["grid"])
    settings["known_ages"] = [grid.start, grid.end]


UPGRADES: dict[int, Callable[[Settings, xr.DataTree], None]] = {1: _from_version_1}
