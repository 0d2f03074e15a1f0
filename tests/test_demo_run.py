"""A newcomer follows the tutorial and the README, in an installation outside the checkout.

`make test-install` makes that installation and runs these. The commands come from the Markdown.
"""

import os
import re
import shlex
import subprocess
from pathlib import Path

import pandas as pd
import pytest

from ogfcloud import Study, estimate_survey
from tests import tiny
from tests.pages import ROOT, blocks, file_name

pytestmark = pytest.mark.manual

# The real recipes, with the installation that is already there in place of a new one.
MAKE = shlex.join(["make", f"-f{ROOT}/Makefile", f"-I{ROOT}", "--old-file=.venv/.package"])


def as_python(language, text):
    """A statement that does with a block what a reader would."""
    if language == "yaml":
        return f"pathlib.Path({file_name(text)!r}).write_text({text!r})"
    if language == "sh":
        text = re.sub(r"^make test\b.*", "", text, flags=re.MULTILINE)  # CI runs it by itself
        text = re.sub(r"^make\b", MAKE, text, flags=re.MULTILINE)
        return f"subprocess.run(['bash', '-euc', {text!r}], check=True)"
    assert language == "python"
    return text


def follow(steps, folder):
    """Run blocks in one session of the installed Python, and return what they print."""
    program = "\n".join(["import pathlib, subprocess", *(as_python(*step) for step in steps)])
    programs = folder / ".venv/bin"
    # PYTHONPATH could lead to the checkout, and PYTHONDONTWRITEBYTECODE slows every command.
    environment = {k: v for k, v in os.environ.items() if not k.startswith("PYTHON")}
    environment |= {"PATH": f"{programs}{os.pathsep}{os.environ['PATH']}", "MAKEFLAGS": ""}
    command = [programs / "python", "-uc", program]
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "Warning" not in done.stderr, done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("newcomer")
    (folder / ".venv").symlink_to(os.environ["OGFCLOUD_INSTALLED"])
    return folder


@pytest.fixture(scope="module")
def printed(folder):
    return follow(blocks("docs/tutorial.md"), folder)


@pytest.fixture(scope="module")
def demo(folder, printed):
    return Study.from_file(folder / "demo/study.yaml").latest()


def test_the_package_comes_from_the_installation(folder):
    where = follow([("python", "import ogfcloud; print(ogfcloud.__file__)")], folder)
    assert Path(where.strip()).resolve().is_relative_to((folder / ".venv").resolve())


def test_the_demo_names_a_report_that_says_it_is_simulated(demo, printed):
    assert f"{demo.id}/report.html" in printed
    assert "Simulated data" in Path(demo.report).read_text(encoding="utf-8")


def test_the_demo_shows_that_a_buffer_takes_away_the_skill_of_coordinates(demo):
    skill = demo.metrics.query("metric == 'pr_auc'").set_index(["feature_set", "buffer_km"])
    prevalence = demo.summary["prevalence"]
    assert skill["low"]["coordinates", 0] > prevalence + 0.05
    assert skill["value"]["coordinates", 10] == pytest.approx(prevalence, abs=0.06)
    assert skill["value"]["embeddings", 10] > 0.7
    assert demo.summary["feature_set"] == "embeddings"


def test_the_demo_estimates_its_true_hectares(demo, folder):
    truth = pd.read_csv(folder / "demo/simulated/truth.csv").query("old_growth == 1")["area_ha"]
    assert demo.summary["old_growth_ha"] == pytest.approx(truth.sum(), rel=0.2)
    assert demo.summary["old_growth_ha_low"] < truth.sum() < demo.summary["old_growth_ha_high"]


def test_the_changed_setting_gives_a_second_result_from_the_same_model(folder, printed):
    first, second = Study.from_file(folder / "mine.yaml").results()
    assert (first.summary["aoa_rule"], second.summary["aoa_rule"]) == ("whisker", "fence")
    assert first.read("model/model.ubj") == second.read("model/model.ubj")


def test_the_survey_finds_the_true_hectares(demo, folder):
    truth = pd.read_csv(folder / "demo/simulated/truth.csv").query("old_growth == 1")
    summary = estimate_survey(demo, folder / "filled.csv").summary
    assert summary["sites_visited"] == summary["sites"]
    # Twice the margin, so that no change of seed can fail it.
    assert summary["old_growth_ha"] == pytest.approx(truth["area_ha"].sum(), rel=0.3)


def test_the_readme_maps_a_readers_own_files(folder, demo):
    steps = blocks("README.md")
    edit = next(number for number, (_, text) in enumerate(steps) if "ogfcloud init" in text) + 1
    assert f"{demo.id}/report.html" in follow(steps[:edit], folder)
    assert (folder / "my-forest/study.yaml").exists()
    study = tiny.write_study(folder / "my-forest")  # the reader's files, and their edits
    assert str(study.config.output) in follow(steps[edit:], folder)
    assert study.latest().summary["classified_ha"] == 32 * tiny.PARCEL_HA
