import dataclasses

from bs4 import BeautifulSoup

from tests import tiny

MARKUP = "<script>alert('a & b')</script>"


def test_a_study_shows_its_settings_with_the_users_words_as_text(tmp_path):
    study = tiny.write_study(tmp_path, name=MARKUP, feature_sets={MARKUP * 3: ["height"]})
    page = BeautifulSoup(study._repr_html_(), "html.parser")
    assert (page.script, page.h4.text) == (None, f"Study: {MARKUP} (simulated data)")
    assert {"50 m in EPSG:32635", "parcels.gpkg", MARKUP * 3} <= set(page.stripped_strings)


def test_a_plan_shows_its_figures_and_its_notes_as_text(tmp_path):
    plan = dataclasses.replace(tiny.write_study(tmp_path).plan(), notes=[MARKUP])
    page = BeautifulSoup(plan._repr_html_(), "html.parser")
    assert {"96: 24 positive, 48 negative", "100.0%", MARKUP} <= set(page.stripped_strings)
