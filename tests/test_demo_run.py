"""The demo, as a newcomer runs it."""

import subprocess
import sys
from pathlib import Path

import pytest

from ogfcloud import Study


def test_the_demo_shows_that_a_buffer_takes_away_the_skill_of_coordinates(tmp_path):
    command = [sys.executable, "-m", "ogfcloud", "demo"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "Warning" not in done.stderr
    assert "Simulated data" in Path(done.stdout.split()[-1]).read_text()
    result = Study.from_file(tmp_path / "demo/study.yaml").latest()
    skill = result.metrics.query("metric == 'pr_auc'").set_index(["feature_set", "buffer_km"])
    prevalence = result.summary["prevalence"]
    assert skill["low"]["coordinates", 0] > prevalence + 0.05
    assert skill["value"]["coordinates", 10] == pytest.approx(prevalence, abs=0.06)
    assert skill["value"]["embeddings", 10] > 0.7
    assert result.summary["feature_set"] == "embeddings"
