import base64
import io
import json
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from bs4 import BeautifulSoup
from matplotlib.image import imread

import ogfcloud
from ogfcloud.parcels.zones import OUTSIDE
from ogfcloud.report.advice import GRAVE, ROUTINE
from ogfcloud.report.headline import as_text
from ogfcloud.report.page import write_report
from ogfcloud.report.sections import maps, places
from ogfcloud.report.sections.summary import opening as summary_blocks
from ogfcloud.result import Result
from tests.report.kinds import CLASS, KINDS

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
        mapped_ha=9000,
        mapped_not_applicable_ha=900,
        notes=["The folds are uneven.", "Mind the gap."],
    )
    opening = words(page.section)
    for expected in [
        "Summary About 2,053 ha of the 9,000 ha that were mapped are old-growth. The real area may "
        "be anywhere from 1,442 to 2,723 ha. Where the map applies, the best patch",
        "2,053 ha Range: 1,442 to 2,723 ha The labels look like clear cases only",
        "Mapped 9,000 ha Unmapped (no data) 12.3 ha",
        "About 40% of it (25% to 60%) is really old-growth",
        "0.56 2 km or more away; guessing scores 0.06",
        "At any distance 0.62 (0.41 to 0.80) 2 km or more away 0.56 Distances",
        "900 ha 10% of the mapped ground",
        "Read before using this map Mind the gap. What to check next Label some of the ground",
    ]:
        assert expected in opening
    assert "3,000 to 5,000 ha" in words(section(page, "Area interval"))
    assert "folds are uneven" not in opening
    assert "folds are uneven" in words(section(page, "The model"))


def test_a_model_that_may_be_guessing_is_the_first_thing_said_and_names_no_place(folder):
    grave = f"The mapped model is {GRAVE}."
    opening = words(rewrite(folder, notes=["Mind the gap.", grave]).section)
    assert opening.startswith(f"Summary {grave} About")
    assert not re.search("best patch|Visit", opening)


def test_each_routine_phrase_is_that_of_a_note():
    files = (one for one in Path(ogfcloud.__file__).parent.rglob("*.py") if one.name != "advice.py")
    source = re.sub(r'"\s+f?"', "", "".join(one.read_text(encoding="utf-8") for one in files))
    assert [phrase for phrase in (*ROUTINE, GRAVE) if phrase not in source] == []


def test_the_terminal_and_a_notebook_show_the_reports_headline(folder):
    page = rewrite(folder, old_growth_ha=2053.4, old_growth_ha_low=9, old_growth_ha_high=3e3)
    result = Result(folder)
    result.summary |= {"name": MARKUP, "notes": [*result.summary["notes"], MARKUP]}
    notebook = BeautifulSoup(result._repr_html_(), "html.parser")
    assert not notebook.select("b")
    for shown in (as_text(result), words(notebook)):
        assert "Old-growth: 2,053 ha (Range: 9.0 to 3,000 ha)" in shown
        assert f"{MARKUP} (simulated data)" in shown
        assert shown.count(MARKUP) == 2
        for part in page.section.select("article :is(h3, .figure, .detail, dt, dd), li"):
            assert words(part) in shown


def prose(result, name="report.html"):
    page = BeautifulSoup(result.read(name), "html.parser")
    for code in page.select("pre, script, style"):
        code.decompose()
    return page


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_opens_in_plain_words_and_links_only_to_its_own_files(result_of, kind):
    result = result_of(kind)
    page, jargon = prose(result), r"AUC|AOA|\bDI\b|fold|buffer|xgboost|logistic|pseudo|prevalence"
    assert not re.findall(jargon, words(page.section) + as_text(result).rpartition("\nReport")[0])
    assert not re.findall(r"\b(nan|None|NA|inf)\b", words(page.body))
    for link in page.select("a"):
        assert page.find(id=link["href"][1:]) or (result.path / link["href"]).is_file()


@pytest.mark.parametrize("kind", ["plots", "borrowed", "withheld"])
def test_a_named_class_and_plots_are_never_called_old_growth_or_parcels(result_of, kind):
    result = result_of(kind)
    texts = [words(prose(result, name)) for name in ("report.html", "map.html")]
    for text in [*texts, as_text(result), result._repr_html_().replace("&lt;i&gt;", "<i>")]:
        assert CLASS in text.lower()
        assert not re.findall(r"old-growth|parcel", text.replace(str(result.path), ""), re.I)


def test_the_brief_comes_in_its_order_with_the_regions_figures_and_each_zones(result_of):
    result = result_of("region")
    page, summary = prose(result), result.summary
    titles = [one.text for one in page.select("h2")]
    assert titles[:5] == ["Summary", "Map", "Ranked stands", "Hectares by zone", "Methods"]
    opening = words(page.section)
    assert f"in the region {summary['region_old_growth_ha']:,.0f} ha in 2,304 ha of" in opening
    # All assessed ground has far more outside, and that figure is nowhere on the page.
    assert f"does not apply {summary['mapped_not_applicable_ha']:.1f} ha" in opening
    assert f"{summary['not_applicable_ha']:,.0f}" not in words(page)
    tables = {one.h3.text: one for one in page.select(".places:has(table)")}
    assert {"Patches", "Parcels", "Patches in the region", "parks"} < set(tables)
    for name, title in [("zones", "counties"), ("region_zones", "counties, in the wider region")]:
        west = result.table(name).query("zoning == 'counties' and zone == 'West'").iloc[0]
        assert f"West {west.forest_ha:.0f} {west.old_growth_ha:.0f} " in words(tables[title])


def test_a_named_class_is_in_the_rasters_and_in_a_survey(result_of, tmp_path):
    result = result_of("plots")
    survey = ogfcloud.design_survey(result, sites=30, output=tmp_path)
    answers = [None, CLASS.upper(), *[f"not {CLASS}"] * 28]
    pd.read_csv(survey.sheet).assign(old_growth=answers).to_csv(survey.sheet, index=False)
    estimate = ogfcloud.estimate_survey(result, output=tmp_path)
    assert pd.read_csv(f"{estimate.path}/sites.csv")["found"].agg(["count", "sum"]).tolist() == [
        29,
        1,
    ]
    assets = json.loads(result.read("item.json"))["assets"]
    for text in (
        str(survey),
        str(estimate),
        *(assets[n]["title"] for n in ("probability", "old_growth")),
    ):
        assert CLASS in text
        assert "old-growth" not in text.lower()


@pytest.mark.parametrize(
    ("names", "where"),
    [(["1", OUTSIDE], "outside every zone"), (["1", "2"], "in Zone 2"), (["A", "B"], "in B")],
)
def test_the_zone_that_is_named_first_holds_the_most(folder, names, where):
    rows = pd.DataFrame(
        {"zoning": "parks", "zone": names, "forest_ha": 400, "old_growth_ha": [8, 280]}
    )
    rows.to_parquet(folder / "tables/zones.parquet")
    result = Result(folder)
    result.summary["tables"] = ["zones"]
    assert (
        f"By “parks”, the largest part is {where}: about 280 ha."
        in next(summary_blocks(result)).text
    )


@pytest.mark.parametrize(("limit", "most"), [("MOST_PATCHES", 10), ("MOST_VERTICES_READ", 1)])
def test_a_page_says_when_it_shows_only_the_best_patches(tiny_result, monkeypatch, limit, most):
    assert "the best" not in next(places.stands(Result(tiny_result.path))).caption
    monkeypatch.setattr(maps, "_READ_AT_ONCE", 10)
    monkeypatch.setattr(maps, limit, most)
    ranked = next(places.stands(Result(tiny_result.path)))
    assert ranked.names == [f"Patch {rank}" for rank in range(1, 11)]
    assert f"These are the best 10 of {len(tiny_result.patches)}," in ranked.caption


def test_the_patches_to_visit_are_on_paper_however_low_they_rank(folder):
    result = Result(folder)
    changed = result.patches.assign(labelled=lambda rows: rows["rank"] < 31, applicable_share=1)
    changed.to_file(folder / "patches.gpkg", layer="patches")
    ranked, unlabelled, _ = places.stands(result)
    assert unlabelled.cells["Rank"].tolist() == ["31", "32"]
    numbered = [*map(str, range(1, 11)), "31", "32"]
    assert [mark[1] for mark in ranked.drawing["marks"]] == numbered
    assert [mark[0] for mark in maps.still(result).marks] == numbered


def test_a_parcel_that_declined_is_given_with_its_position(result_of):
    result = result_of("update")
    (place,) = result.parcels.query("parcel_id == '006'").centroid.to_crs(4326)
    assert f"006 {place.y:.5f} {place.x:.5f} 9.0" in words(section(prose(result), "Change"))


def test_the_map_alone_says_where_it_does_not_apply(result_of):
    result = result_of("region")
    outside = result.summary["mapped_not_applicable_ha"]
    assert f"does not apply: {outside:.1f} ha" in words(prose(result, "map.html").header)


def test_withheld_hectares_are_given_nowhere(result_of):
    opening = words(prose(result_of("withheld")).section)
    assert opening.startswith(f"Summary This map cannot say how much {CLASS} there is")
    assert not re.search("Classed as|best patch|Visit", opening)


def test_it_loads_nothing_and_links_only_to_files_in_its_folder(tiny_result):
    page = read(tiny_result.path)
    assert not page.select("script[src], link, iframe")
    for image in page.select("img"):
        png = base64.b64decode(image["src"].removeprefix("data:image/png;base64,"))
        assert imread(io.BytesIO(png)).std() > 0
    assert all(block.select(".files a") for block in page.select("figure, article"))
    for link in page.select("a"):
        assert page.find(id=link["href"][1:]) or (tiny_result.path / link["href"]).is_file()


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
    assert [title.text for title in page.select("h2")] == [
        *["Summary", "Map", "Ranked stands"],
        *["Methods", "The model", "Maps", "Settings"],
    ]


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
        settings=result.summary["settings"] | {"name": MARKUP},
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
    assert "95% of them class 0 to 0 ha" in words(section(page, "Area interval"))
    assert section(page, "Area interval").img


def test_it_is_the_same_in_any_folder(tiny_result, folder):
    write_report(Result(folder))
    assert (folder / "report.html").read_bytes() == (tiny_result.path / "report.html").read_bytes()
