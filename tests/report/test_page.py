import base64
import io
import json
import re
import shutil

import numpy as np
import pandas as pd
import pytest
from bs4 import BeautifulSoup
from matplotlib.image import imread

from ogfcloud.report.headline import as_text
from ogfcloud.report.page import write_report
from ogfcloud.result import Result

MARKUP = r"<b>$\frac$ & 森林</b>"


def read(folder):
    return BeautifulSoup((folder / "report.html").read_text(encoding="utf-8"), "html.parser")


def rewrite(folder, **changes):
    file = folder / "summary.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))
    write_report(Result(folder))
    return read(folder)


def change_table(folder, name, change):
    change(Result(folder).table(name)).to_parquet(folder / "tables" / f"{name}.parquet")


def section(page, title):
    return page.find("h2", string=title).parent


def words(tag):
    return " ".join(tag.get_text(" ").split())


def test_it_opens_with_hectares_skill_and_applicability(folder):
    page = rewrite(
        folder,
        old_growth_ha=2053.4,
        old_growth_ha_low=1442.3,
        old_growth_ha_high=2722.6,
        not_old_growth_ha=14881.5,
        labelling="clear_cases",
        classified_ha=4100,
        classified_ha_low=3000,
        classified_ha_high=5000,
        map_precision=0.4,
        map_precision_low=0.25,
        map_precision_high=0.6,
        unmapped_ha=12.34,
        prevalence=0.057,
        pr_auc=[
            {"buffer_km": 0, "value": 0.62, "low": 0.41, "high": 0.8},
            {"buffer_km": 2, "value": 0.56, "low": None, "high": None},
            {"buffer_km": 10, "value": None, "low": None, "high": None},
        ],
        applicable_ha=900,
        not_applicable_ha=300,
        notes=["Mind the gap."],
    )
    opening = words(page.section)
    for expected in [
        "2,053 ha Range: 1,442 to 2,723 ha The labels look like clear cases only",
        "Not old-growth 14,882 ha Unmapped (no data) 12.3 ha",
        "4,100 ha 95% of refits: 3,000 to 5,000 ha Of this, really old-growth 40% (25% to 60%)",
        "0.56 PR-AUC, 2 km buffer",
        "No buffer 0.62 (0.41 to 0.80) 2 km buffer 0.56 10 km buffer not available Guessing 0.06",
        "300 ha 25% of the ground assessed",
        "Mind the gap.",
    ]:
        assert expected in opening


def test_the_terminal_and_a_notebook_show_the_reports_headline(folder):
    page = rewrite(folder, old_growth_ha=2053.4, old_growth_ha_low=9, old_growth_ha_high=3e3)
    result = Result(folder)
    result.summary |= {"name": MARKUP, "notes": [MARKUP]}
    notebook = BeautifulSoup(result._repr_html_(), "html.parser")
    assert not notebook.select("b")
    for shown in (as_text(result), words(notebook)):
        assert "Old-growth: 2,053 ha (95% interval: 9.0 to 3,000 ha)" in shown
        assert f"{MARKUP} (simulated data)" in shown
        assert shown.count(MARKUP) == 2
        for part in page.section.select("article :is(h3, .figure, .detail, dt, dd)"):
            assert words(part) in shown


def test_it_loads_nothing_and_links_only_to_files_in_its_folder(tiny_result):
    page = read(tiny_result.path)
    assert not page.select("script[src], link, iframe")
    for image in page.select("img"):
        png = base64.b64decode(image["src"].removeprefix("data:image/png;base64,"))
        assert imread(io.BytesIO(png)).std() > 0
    assert all(block.select(".files a") for block in page.select("figure, article"))
    for link in page.select("a"):
        assert page.find(id=link["href"][1:]) or (tiny_result.path / link["href"]).is_file()


def test_no_missing_number_is_printed_raw(tiny_result):
    page = read(tiny_result.path)
    for code in page.select("pre, script"):
        code.decompose()
    assert not re.search(r"\b(nan|None|NA|inf)\b", words(page.body))


@pytest.mark.parametrize("simulated", [True, False])
def test_only_simulated_data_gets_the_banner(folder, simulated):
    assert bool(rewrite(folder, simulated=simulated).select(".simulated")) == simulated


def test_a_missing_buffer_is_shown_with_its_reason(tiny_result):
    skill = words(section(read(tiny_result.path), "Skill"))
    assert "50 km buffer not available" in skill
    assert "No skill is given for a 50 km buffer" in skill


def test_sections_without_their_tables_are_left_out(folder):
    shutil.rmtree(folder / "tables")
    shutil.rmtree(folder / "model")
    page = rewrite(folder, tables=[], classified_ha_low=None, classified_ha_high=None)
    assert [title.text for title in page.select("h2")] == ["Summary", "Explore", "Maps", "Settings"]
    assert "No interval was computed" in words(page.section)


def test_the_curves_enclose_the_published_scores(tiny_result):
    mapped = tiny_result.metrics.query("feature_set == 'full'")
    scores = mapped.set_index(["metric", "buffer_km"])["value"]
    curves = pd.read_csv(tiny_result.path / "figures/precision_recall.csv").groupby("buffer_km")
    assert list(curves.groups) == scores["pr_auc"].dropna().index.tolist()
    for km, curve in curves:
        area = -np.diff(curve["recall"]) @ curve["precision"][:-1]
        assert area == pytest.approx(scores["pr_auc", km])
    for km, curve in pd.read_csv(tiny_result.path / "figures/roc.csv").groupby("buffer_km"):
        area = np.trapezoid(curve["recall"], curve["false_positive_rate"])
        assert area == pytest.approx(scores["roc_auc", km])


def test_a_buffer_with_an_untrained_fold_gets_no_curve(folder):
    def lose_a_fold(rows):
        return rows.assign(score=rows["score"].mask((rows["fold"] == 1) & (rows["buffer_km"] > 0)))

    change_table(folder, "held_out", lose_a_fold)
    rewrite(folder)
    assert set(pd.read_csv(folder / "figures/roc.csv")["buffer_km"]) == {0}


def test_all_of_twenty_candidates_are_listed(folder):
    def twenty(metrics):
        one = metrics.query("feature_set == 'full'")
        return pd.concat([one, *(one.assign(feature_set=f"set{n}") for n in range(19))])

    change_table(folder, "metrics", twenty)
    table = section(rewrite(folder), "Skill").table
    assert len(table.select("tbody tr")) == 20 * 3
    assert len(table.select("tbody tr:not(.repeat)")) == 20


def test_users_text_stays_text(folder):
    result = Result(folder)
    parcels = result.parcels.assign(
        parcel_id=lambda rows: "00" + rows["parcel_id"].astype(str),
        fold=lambda rows: MARKUP + rows["fold"].astype("string"),
    )
    parcels.to_file(folder / "parcels.gpkg", layer="parcels")
    change_table(folder, "folds", lambda rows: rows.assign(fold=MARKUP + rows["fold"].astype(str)))
    change_table(folder, "layers", lambda rows: rows.assign(attribution=MARKUP))
    change_table(folder, "label_values", lambda rows: rows.assign(value=MARKUP))
    page = rewrite(
        folder,
        name=MARKUP,
        notes=[MARKUP],
        settings={"name": MARKUP},
        parcel_types={"label": "Int64", "old_growth": "boolean"},
    )
    assert not page.select("b")
    for title in ["Summary", "Maps", "Folds", "Labels", "Layers", "Settings"]:
        assert MARKUP in words(section(page, title))


def test_equal_replicates_and_a_zero_threshold_are_drawn(folder):
    replicates = pd.DataFrame({"replicate": [0, 1], "classified_ha": 0.0})
    replicates.to_parquet(folder / "tables/area_replicates.parquet")
    zeros = dict.fromkeys(["classified_ha", "classified_ha_low", "classified_ha_high"], 0)
    page = rewrite(folder, tables=["area_replicates"], aoa_threshold=0, **zeros)
    assert "0 ha 95% of refits: 0 to 0 ha" in words(page.section)
    assert section(page, "Area interval").img


def test_it_is_the_same_in_any_folder(tiny_result, folder):
    write_report(Result(folder))
    assert (folder / "report.html").read_bytes() == (tiny_result.path / "report.html").read_bytes()
