"""From an export to a saved fit."""

import numpy as np
import pytest
from tables import SAMPLES, invent, needs_samples, write_every_format
from typer.testing import CliRunner

import dxtopics as dx
from dxtopics.cli import app


def hazards(cohort):
    return dx.fit(dx.TopicModel(cohort, 2, bin_width=5), seed=0, restarts=0).hazards()


def test_every_format_gives_the_same_fit(tmp_path):
    people, diagnoses = invent(200)
    expected = hazards(dx.read_cohort(diagnoses, people))
    for name, call in write_every_format(tmp_path, people, diagnoses).items():
        np.testing.assert_allclose(hazards(dx.read_cohort(**call)), expected, rtol=1e-9, err_msg=name)


@needs_samples
@pytest.mark.parametrize(
    ("source", "options"),
    [
        ("omop_gibleed", "--min-cases 500"),
        ("omop_synthea27nj", ""),
        ("omop_mimic_demo", ""),
        ("mimic_iv_demo_meds", "--entry first_record --end last_record --roll-up --min-cases 5"),
        ("delphi_synthetic", "--min-cases 2000"),
        (
            "synthea/conditions.csv.gz",
            "--people synthea/patients.csv.gz --column person=PATIENT --column people.person=ID --column date=START "
            "--column label=DESCRIPTION --entry birth --end 2019-01-29 --min-cases 200",
        ),
    ],
)
def test_one_command_fits_each_sample(tmp_path, monkeypatch, source, options):
    monkeypatch.chdir(SAMPLES)
    quick = ["--topics", "2", "--bin-width", "5", "--restarts", "0", "--out", str(tmp_path / "fit.nc")]
    result = CliRunner().invoke(app, ["fit", source, *options.split(), *quick])
    assert result.exit_code == 0, result.exception
    assert np.isfinite(dx.load(tmp_path / "fit.nc").hazards()).all()
