"""Fitting and predicting on worker processes, and from partitions."""

import os
import signal

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from distributed import Client, LocalCluster

import dxtopics as dx
from dxtopics.cohort import partitions
from dxtopics.inference.topics.em import ascent
from dxtopics.inference.topics.laplace import approximation
from dxtopics.models.topics.people.dask_parts import hold


@pytest.fixture(scope="module")
def client():
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(**options) as cluster, Client(cluster) as client:
        yield client


@pytest.fixture
def folders(planted, tmp_path):
    """The training people as Parquet, partitioned by a function of the id."""
    for name in ("diagnoses", "people"):
        table = getattr(planted[0], name).astype({"person": str})
        table.assign(bucket=table["person"].astype(int) % 3).to_parquet(tmp_path / name, partition_cols=["bucket"])
    return tmp_path / "diagnoses", tmp_path / "people"


def test_a_cluster_gives_the_same_fit_even_if_a_worker_is_killed(client, model, fit, monkeypatch):
    climb, steps, killed = ascent.climb, iter(range(10**6)), []

    def climb_and_kill(*arguments):
        if next(steps) == 7:
            holder = next(iter(client.who_has(arguments[0].futures[:1]).values()))[0]
            killed.append(client.run(os.getpid)[holder])
            os.kill(killed[0], signal.SIGKILL)
        return climb(*arguments)

    monkeypatch.setattr(ascent, "climb", climb_and_kill)
    spread = dx.fit(model, restarts=0, client=client)
    client.wait_for_workers(2)
    assert killed and killed[0] not in client.run(os.getpid).values()
    np.testing.assert_allclose(spread.draws.chains, fit.draws.chains, atol=1e-8)
    assert spread.model.shards is model.shards
    pd.testing.assert_frame_equal(spread.direct_effects(), fit.direct_effects(), atol=1e-4, check_like=True)


@pytest.mark.parametrize("on_cluster", [False, True])
def test_partitions_give_the_model_of_the_whole_cohort(client, folders, model, fit, on_cluster):
    cohort = dx.read_partitions(*folders, client=client if on_cluster else None)
    parted = dx.TopicModel(cohort, 3, covariates="score1")
    assert parted.survey.digest == model.survey.digest
    assert parted.report.count("people", "kept") == len(model.cohort)
    assert parted.design.covariates[0].sd == pytest.approx(model.design.covariates[0].sd)
    found = dx.fit(parted, restarts=0)
    xr.testing.assert_allclose(found.loadings(), fit.loadings(), atol=1e-5)
    pd.testing.assert_frame_equal(found.direct_effects(), fit.direct_effects(), atol=0.01, check_like=True)
    bounds, local = found.loadings(0.9), fit.loadings(0.9)
    assert abs(bounds - local).median() < 0.1 * (local.sel(bound="upper") - local.sel(bound="lower")).median()
    with pytest.raises(dx.DxtopicsError, match="in partitions"):
        found.log_likelihood()


def test_a_large_cohorts_sample_of_bins_works_on_a_cluster(client, folders, model, monkeypatch):
    for name, value in {"_DIAGNOSES": model.crude.cases.sum() // 2, "_DIAGNOSES_A_PARAMETER": 0}.items():
        monkeypatch.setattr(approximation, name, value)
    monkeypatch.setattr(approximation, "_WORTH_SAMPLING", 1)
    parted = dx.TopicModel(dx.read_partitions(*folders, client=client), 3, covariates="score1")
    assert approximation._is_large(parted)
    bounds, local = (dx.fit(each, restarts=0, direct_effects=False).loadings(0.9) for each in (parted, model))
    assert abs(bounds - local).median() < 0.1 * (local.sel(bound="upper") - local.sel(bound="lower")).median()


def test_predictions_on_a_cluster_equal_local_ones(client, planted, folders, fit, tmp_path):
    options = {"at_age": 60, "horizon": [1, 5], "paths": 32, "diseases": fit.design.diseases[:3]}
    local = fit.predict(planted[0], **options)
    xr.testing.assert_allclose(fit.predict(planted[0], client=client, **options), local)
    fit.write_risks(tmp_path / "risks", dx.read_partitions(*folders, client=client), **options)
    written = pd.read_parquet(tmp_path / "risks").set_index(["person", "disease", "horizon"])["risk"]
    assert len(list((tmp_path / "risks").iterdir())) == 3
    np.testing.assert_allclose(written.loc[local.to_series().index], local.to_series())


def test_a_sum_over_many_parts_counts_each_once(client):
    assert hold(range(40), client).sum(lambda part, scale: (1, part * scale), 2) == (40, 1560)


def test_badly_made_partitions_are_refused(folders):
    diagnoses, people = folders
    (diagnoses / "bucket=0").rename(diagnoses / "spare")
    with pytest.raises(dx.DxtopicsError, match="bucket=0 is in only one"):
        dx.read_partitions(diagnoses, people)
    next((diagnoses / "bucket=1").iterdir()).rename(diagnoses / "spare" / "more.parquet")
    (diagnoses / "spare").rename(diagnoses / "bucket=0")
    with pytest.raises(dx.DxtopicsError, match="belong to people who are not in it"):
        dx.TopicModel(dx.read_partitions(diagnoses, people), 2)
    with pytest.raises(dx.DxtopicsError, match="not a folder of partitions"):
        dx.read_partitions(diagnoses, people / "absent")


@pytest.mark.parametrize("on_cluster", [False, True])
def test_people_in_two_partitions_are_refused(client, folders, on_cluster):
    for folder in folders:
        table = pd.read_parquet(folder / "bucket=1")
        (folder / "again").mkdir()
        table[table["person"] == pd.read_parquet(folders[0] / "bucket=1")["person"][0]].to_parquet(
            folder / "again" / "part.parquet"
        )
    with pytest.raises(dx.DxtopicsError, match="more than one partition"):
        dx.TopicModel(dx.read_partitions(*folders, client=client if on_cluster else None), 2)


def test_a_sample_of_ids_finds_an_overlap_in_a_larger_cohort(planted, monkeypatch):
    monkeypatch.setattr(partitions, "_SAMPLED_IDS", 100)
    first, second, third, overlapping = (
        partitions.IdSample.of(planted[0].take(range(start, start + 300))) for start in (0, 300, 600, 550)
    )
    assert np.array_equal((first + second + third).hashes, partitions.IdSample.of(planted[0].take(range(900))).hashes)
    with pytest.raises(dx.DxtopicsError, match="more than one partition"):
        first + second + overlapping


def test_something_else_than_a_client_is_refused(model):
    with pytest.raises(dx.DxtopicsError, match="must be a dask"):
        dx.fit(model, client="cluster")
