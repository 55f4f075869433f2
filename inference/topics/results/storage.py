"""The saved form of a fit: one self-describing NetCDF file, with no pickle and no people."""

import io
import json
import os
from collections.abc import Container, Iterable
from dataclasses import asdict, fields, replace

import numpy as np
import xarray as xr

from dxtopics.cohort import Coding
from dxtopics.errors import DxtopicsError
from dxtopics.files import note_input, real, replaced_atomically
from dxtopics.inference.topics.results.upgrades import UPGRADES, Settings
from dxtopics.models.topics.design import AgeGrid, Column, Design
from dxtopics.models.topics.priors import Priors

FORMAT, FORMAT_VERSION = "dxtopics fit", 2
_REQUIRED = ("posterior", "parameters", "aggregates")
# Any other group, such as one that a user added, may describe people.
_SAVED = (
    *_REQUIRED,
    "em",
    "checkpoint",
    "advi",
    "nuts",
    "sample_stats",
    "laplace",
    "hyperparameters",
    "direct_effects",
    "arrivals",
)
_ARRAYS = {
    "base": ("disease",),
    "age_basis": ("age", "age_component"),
    "age_bases": ("process", "age", "age_component"),
    "topic_basis": ("age", "topic_component"),
}


def write_tree(path: str | os.PathLike[str], design: Design, idata: xr.DataTree, with_log_likelihood: bool) -> None:
    groups = {name: idata[name].to_dataset().drop_dims("person", errors="ignore") for name in _SAVED if name in idata}
    if with_log_likelihood:
        if "log_likelihood" not in idata:
            raise DxtopicsError("This fit has no log-likelihood group. Call fit.add_log_likelihood() first.")
        groups["log_likelihood"] = idata["log_likelihood"].to_dataset()
    tree = xr.DataTree.from_dict({**groups, "design": _describe(design)})
    tree.attrs = {**idata.attrs, "format": FORMAT, "format_version": FORMAT_VERSION}
    with replaced_atomically(path, "fit", private=with_log_likelihood) as draft:
        # HDF5 crashes the process if a write fails, as on a full disk, so it writes to memory.
        content = io.BytesIO()
        tree.to_netcdf(content, engine="h5netcdf")
        draft.write_bytes(content.getvalue())


def read_tree(path: str | os.PathLike[str]) -> tuple[Design, xr.DataTree]:
    if not real(path).is_file():
        raise DxtopicsError(f"There is no file {path}.")
    try:
        with xr.open_datatree(note_input(path, remade_by="fit"), engine="h5netcdf") as opened:
            tree = opened.load()
    except (OSError, ValueError, KeyError, RuntimeError) as error:
        raise DxtopicsError(
            f"{path} is truncated, damaged or not a NetCDF file ({error}). Copy or save it again."
        ) from None
    if tree.attrs.pop("format", None) != FORMAT:
        raise DxtopicsError(f"{path} is a NetCDF file, but not a dxtopics fit. Give a file that fit.save wrote.")
    if (version := tree.attrs.pop("format_version")) > FORMAT_VERSION:
        raise DxtopicsError(
            f"{path} has format version {version}, from a newer dxtopics; this one reads up to {FORMAT_VERSION}. "
            "Upgrade dxtopics."
        )
    _require(path, tree, (*_REQUIRED, "design"))
    settings = json.loads(tree["design"].attrs["settings"])
    for step in range(version, FORMAT_VERSION):
        UPGRADES[step](settings, tree)
    design = _restore(settings, tree["design"].to_dataset())
    _require(path, tree["parameters"], design.terms)
    return design, tree.drop_nodes("design")


def _require(path: str | os.PathLike[str], node: Container[str], names: Iterable[str]) -> None:
    if missing := [name for name in names if name not in node]:
        raise DxtopicsError(f"{path} is incomplete: it lacks {', '.join(missing)}. Save the fit again.")


def _describe(design: Design) -> xr.Dataset:
    settings = asdict(replace(design, coding=None))
    settings = {name: value for name, value in settings.items() if name not in _ARRAYS}
    # A map of codes can be megabytes long, which is too much for an attribute.
    coding = {} if design.coding is None else {"coding": ((), design.coding.to_json())}
    return xr.Dataset(
        {name: (dims, getattr(design, name)) for name, dims in _ARRAYS.items()} | coding,
        coords={dim: design.coords[dim] for dim in ("disease", "age")},
        attrs={"settings": json.dumps(settings, default=np.generic.item)},
    )


def _restore(settings: Settings, saved: xr.Dataset) -> Design:
    settings |= {name: np.ascontiguousarray(saved[name]) for name in _ARRAYS}
    settings |= {"grid": AgeGrid(**settings["grid"]), "priors": Priors(**settings["priors"])}
    settings["coding"] = Coding.from_json(saved["coding"].item()) if "coding" in saved else None
    for name in ("strata", "covariates"):
        settings[name] = [Column(**column | {"levels": tuple(column["levels"])}) for column in settings[name]]
    values = (settings[field.name] for field in fields(Design))
    return Design(*(tuple(value) if isinstance(value, list) else value for value in values))  # type: ignore[arg-type]
