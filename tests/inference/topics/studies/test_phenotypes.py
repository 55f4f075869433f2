import shutil
import stat
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from study_cohorts import z_scores

import dxtopics as dx
from dxtopics.cli import main
from dxtopics.cohort import Cohort


def with_people(cohort, **columns):
    return Cohort(cohort.people.assign(**columns), cohort.diagnoses)


def test_the_command_writes_plain_columns_for_its_owner(fitted, halves, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("warnings.formatwarning", None)
    fitted.with_names({1: "heart, lung / other"}).save("fit.nc")
    halves[1].write("cohort")
    monkeypatch.setattr(sys, "argv", ["dxtopics", "scores", "fit.nc", "cohort", "--inverse-normal", "--family", "0"])
    with pytest.raises(SystemExit, match="0"):
        main()
    header, *lines = (line.split("\t") for line in (tmp_path / "scores.pheno").read_text().splitlines())
    assert header == ["FID", "IID", "topic_0", "topic_1_heart_lung_other", "topic_2"]
    assert {line[0] for line in lines} == {"0"}
    expected = fitted.scores(halves[1], inverse_normal=True).sel(person=[line[1] for line in lines])
    np.testing.assert_allclose(np.array(lines)[:, 2:].astype(float), expected, atol=1e-4)
    assert len(lines) == len(halves[1])
    assert stat.S_IMODE((tmp_path / "scores.pheno").stat().st_mode) == 0o600


def test_ids_are_written_letter_for_letter(fitted, halves, tmp_path):
    ids = ["007", "-3", "NA12878", "a,b", *map(str, range(100, 96 + len(halves[1])))]
    cohort, path = with_people(halves[1], person=ids, Kin=np.arange(len(ids)) // 2 * 1.0), tmp_path / "out.tsv"
    fitted.write_scores(path, cohort)
    assert [line.split("\t")[:2] for line in path.read_text().splitlines()[1:]] == [[each, each] for each in ids]
    fitted.write_scores(path, cohort, family="kin")
    assert [line.split("\t")[0] for line in path.read_text().splitlines()[1:5]] == ["0", "0", "1", "1"]


@pytest.mark.parametrize("bad", ["two words", "=SUM(A1)", "#1", 'a"b'])
def test_ids_that_the_file_cannot_hold_are_refused(fitted, halves, tmp_path, bad):
    cohort = with_people(halves[1], person=[bad, *halves[1].people["person"][1:]])
    with pytest.raises(dx.DxtopicsError, match="1 ids for IID") as error:
        fitted.write_scores(tmp_path / "out.pheno", cohort)
    assert bad not in str(error.value)
    assert not list(tmp_path.iterdir())


def test_bad_options_are_refused(fitted, halves, tmp_path):
    for name, options, message in (
        ("out.csv", {}, "plain text with tabs"),
        ("out.pheno", {"family": "clan"}, "0 or a column"),
        ("out.pheno", {"family": "kin"}, "is empty for 2,500"),
    ):
        with pytest.raises(dx.DxtopicsError, match=message):
            fitted.write_scores(tmp_path / name, with_people(halves[1], kin=np.nan), **options)


def test_a_topic_without_a_score_is_left_out_with_a_warning(fitted, halves, tmp_path):
    counted, diagnoses = fitted.score_weights().to_pandas().iloc[1] > 0, halves[1].diagnoses
    cohort = Cohort(halves[1].people, diagnoses[~diagnoses["code"].isin(counted.index[counted])])
    with pytest.warns(dx.DxtopicsWarning, match="no column for topic_1"):
        fitted.write_scores(tmp_path / "out.pheno", cohort)
    assert list(pd.read_table(tmp_path / "out.pheno")) == ["FID", "IID", "topic_0", "topic_2"]


@pytest.mark.skipif(not shutil.which("plink2"), reason="PLINK 2 is not installed")
@pytest.mark.parametrize(("flag", "family"), [(["--double-id"], None), ([], "0")])
def test_plink_finds_the_same_associations(fitted, halves, tmp_path, flag, family):
    # PLINK has no sample 0, so that person is scored but not genotyped.
    genotyped = (halves[1].people["person"] != "0").to_numpy()
    people = halves[1].people[genotyped]
    variant = np.digitize(people["score1"], [0, 1])
    columns = ["#CHROM", "POS", "ID", "REF", "ALT", "QUAL", "FILTER", "INFO", "FORMAT", *people["person"]]
    row = ["1", "1", "v", "A", "G", ".", ".", ".", "GT", *np.array(["0/0", "0/1", "1/1"])[variant]]
    (tmp_path / "in.vcf").write_text("\n".join(["##fileformat=VCFv4.2", "\t".join(columns), "\t".join(row), ""]))
    fitted.write_scores(tmp_path / "out.pheno", halves[1], family=family)
    command = ["plink2", "--vcf", "in.vcf", *flag, "--pheno", "out.pheno", "--glm", "allow-no-covars", "--threads", "1"]
    subprocess.run([*command, "--memory", "640"], cwd=tmp_path, check=True, capture_output=True)
    found = pd.concat(pd.read_table(tmp_path / f"plink2.topic_{topic}.glm.linear") for topic in range(3))
    assert (found["OBS_CT"] == len(people)).all()
    np.testing.assert_allclose(found["T_STAT"], z_scores(variant, fitted.scores(halves[1])[genotyped]), atol=1e-3)
