import json
import re

import geopandas as gpd
import numpy as np
import pytest
import rasterio
from sklearn.metrics import roc_auc_score

from ogfcloud import InputError, Study, design_survey, estimate_survey
from ogfcloud.config.study import read_config
from ogfcloud.demo import write_demo
from ogfcloud.presets import write_preset
from ogfcloud.stages import presences
from tests.sources.rasters import make_grid, read, write
from tests.stages.presence.sites import FOREST_CELLS, STEP, valuable, write_study
from tests.tiny import computed, read_map, run_stages, write_raster

LAYERS = ["height", "twin", "noise"]
FULL = {
    "presences": {"sets": {"global": {"by_region": False}}},
    "feature_sets": {"regional": LAYERS, "global": LAYERS},
    "models": ["logistic", "random_forest"],
    "validation": {"buffers_km": [0, 50]},
}


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    study = write_study(tmp_path_factory.mktemp("sites"), **FULL)
    study.run(progress=False)
    return study


@pytest.fixture(scope="module")
def result(study):
    return study.latest()


def test_the_mosaic_covers_the_forest_and_ranks_each_region_by_its_own_model(result):
    likelihood = read_map(result, "likelihood")
    assert likelihood.mask[:2].all()
    assert likelihood.count() == result.summary["mapped_forest_ha"] == FOREST_CELLS
    for half in (np.s_[2:, :48], np.s_[2:, 48:]):
        assert roc_auc_score(valuable()[half].ravel(), likelihood[half].ravel()) > 0.97
    applicable = read_map(result, "applicable")
    assert (applicable.mask == likelihood.mask).all()
    assert applicable.sum() == result.summary["applicable_ha"] > 0.8 * FOREST_CELLS


def test_points_in_a_table_are_known_sites(tmp_path):
    study = write_study(tmp_path, presences={"path": "plots.csv"})
    points = gpd.read_file(tmp_path / "sites.gpkg").centroid.translate(10, 10).to_crs(4326)
    points.get_coordinates().to_csv(tmp_path / "plots.csv", index=False)
    _, outputs = run_stages(study, until="table")
    assert outputs.summary["presences"] == len(points) == 32


def test_one_linear_model_for_all_cannot_learn_opposite_regions(result):
    rows = result.metrics.query("metric == 'roc_auc' and buffer_km == 0 and model == 'logistic'")
    skill = rows.set_index("feature_set")["value"]
    assert skill["regional"] > 0.95 > 0.75 > skill["global"]
    held_out = result.held_out.query(
        "feature_set == 'regional' and buffer_km == 0 and model == 'logistic'"
    )
    assert skill["regional"] == pytest.approx(roc_auc_score(held_out["label"], held_out["score"]))


def test_correlations_are_those_of_the_maps(study, result, tmp_path):
    other = write_study(tmp_path, models="random_forest", feature_sets={"regional": LAYERS})
    maps = [read_map(one, "likelihood")[2:, :48] for one in (result, other.run(progress=False))]
    first = result.table("map_correlations").query("region == 'West'").iloc[0]
    assert (first["other_feature_set"], first["other_model"]) == ("regional", "random_forest")
    assert first["pearson"] == pytest.approx(np.corrcoef([one.ravel() for one in maps])[0, 1])


def test_a_buffer_that_leaves_nothing_to_train_on_gives_no_figure_and_says_why(result):
    assert result.metrics.query("buffer_km == 50")["value"].isna().all()
    assert any("missing for a 50 km buffer" in note for note in result.summary["notes"])


def test_the_weaker_of_two_correlated_bands_is_pruned(result):
    kept = result.table("pruning").query("kept")["band"].str.partition(":")[0]
    assert set(kept) == {"height", "noise"}


def test_pruning_sees_no_held_out_sample(tmp_path, monkeypatch):
    seen, prune = [], presences.decorrelate

    def watched(rows, labels, folds, *more, **options):
        seen.append(tuple(np.unique(folds)))
        return prune(rows, labels, folds, *more, **options)

    monkeypatch.setattr(presences, "decorrelate", watched)
    write_study(tmp_path, models="logistic").run(until="validate", progress=False)
    assert sorted(seen) == sorted([(1, 2), (1, 3), (2, 3)] * 2)


def test_nothing_is_called_a_probability_or_old_growth(study, result):
    banned = re.compile(r"probabilit|old.?growth", re.I)
    texts = [result._repr_html_(), repr(study.plan())]
    for file in result.path.rglob("*.*"):
        texts.append(file.name)
        if file.suffix in (".csv", ".json", ".html", ".qml"):
            texts.append(re.sub(r"<(script|style)>.*?</\1>", "", file.read_text(), flags=re.S))
        if file.suffix == ".tif":
            with rasterio.open(file) as raster:
                texts.append(f"{raster.descriptions} {raster.tags()}")
    assert [found for text in texts for found in banned.findall(text)] == []


def test_every_file_that_the_result_names_is_there(result):
    assets = json.loads(result.read("item.json"))["assets"]
    links = re.findall(
        r'href="([^#"]+)"', result.read("report.html").decode().partition("<script")[0]
    )
    assert {"likelihood", "samples", "model-1", "model-2"} <= set(assets)
    for name in [*links, *(asset["href"] for asset in assets.values())]:
        assert (result.path / name).is_file()
    assert len(gpd.read_file(result.path / "samples.gpkg")) == len(result.table("samples"))


def test_a_second_run_computes_and_publishes_nothing(study, result):
    assert study.run(progress=False).path == result.path
    assert computed(study) == {}
    assert study.status()["state"] == "finished"


def test_a_resumed_run_on_other_tiles_and_workers_gives_the_same(result, tmp_path):
    settings = {"models": "logistic", "feature_sets": {"regional": LAYERS}}
    study = write_study(tmp_path, **settings, grid={"tile_size": 32})
    study.run(until="validate", workers=1, progress=False)
    other = study.run(workers=1, progress=False)
    assert not {"cube", "table", "validate"} & set(computed(study))
    assert other.table("samples").equals(result.table("samples"))
    for name in ("likelihood", "dissimilarity"):
        np.testing.assert_allclose(read_map(other, name), read_map(result, name), atol=1e-6)


def test_plots_from_a_table_are_sites_in_an_area_from_a_file_of_layers(tmp_path):
    write_study(tmp_path)
    plots = gpd.read_file(tmp_path / "sites.gpkg").centroid.translate(50, 50)
    rows = [f"{plot.y:.7f};{plot.x:.7f}".replace(".", ",") for plot in plots.to_crs(4326)]
    (tmp_path / "plots.csv").write_text("\n".join(["Latitude;Longitude", *rows]))
    halves = gpd.read_file(tmp_path / "regions.gpkg")
    for row, name in enumerate(halves["name"]):
        halves[row : row + 1].to_file(tmp_path / "areas.gpkg", layer=name)
    area = {"path": "areas.gpkg", "layer": "east"}
    result = write_study(tmp_path, presences={"path": "plots.csv"}, area=area).run(progress=False)
    samples = gpd.read_file(f"{result.path}/samples.gpkg")
    in_east = plots[plots.within(halves.geometry[1])]
    assert set(samples.geometry[samples["label"] == 1]) == set(in_east)


def test_the_plan_counts_sites_and_fits(study):
    plan = study.plan()
    assert (plan.sites, plan.fits) == (32, {"validate": 36, "model": 6})


def test_what_needs_parcels_is_refused(study, result):
    calls = [study.update, lambda: result.parcels]
    for call in [*calls, lambda: design_survey(result), lambda: estimate_survey(result)]:
        with pytest.raises(InputError, match="presence-only"):
            call()


def test_wide_windows_mistyped_codes_and_gaps_are_noted_and_checks_skip_samples(tmp_path):
    cover = {"source": "landcover", "path": "cover.tif", "windows_km": 1.1}
    study = write_study(
        tmp_path,
        layers={"cover": cover | {"shares": {"forest": [1, 11], "field": "7-10"}}},
        presences={"regions": None, "checks": {"kinds": {"path": "stands.gpkg", "column": "Kind"}}},
        models="logistic",
        area="regions.gpkg",
    )
    noise = np.random.default_rng(0).random(valuable().shape, "float32")
    noise[20, 20:25] = np.nan
    write_raster(tmp_path / "noise.tif", noise, step=STEP)
    result = study.run(progress=False)
    notes = " ".join(result.summary["notes"])
    assert re.findall(r"has the code (\S+) of (\S+)", notes) == [("11", "shares.forest.")]
    assert "windows 1.1 km wide, and the widest buffer is 0 km" in notes
    assert result.summary["unmapped_forest_ha"] == 5
    stands = gpd.read_file(tmp_path / "stands.gpkg")
    used = stands.iloc[result.table("check_means")["row"] - 1]
    assert gpd.sjoin(used, gpd.read_file(result.path / "samples.gpkg")).empty
    assert result.table("checks").iloc[0, 1:].sum() == len(stands)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"analyses": "all"}, "`analyses` does not go with `presences`"),
        ({"validation": {"trials": 5}}, "validation.trials applies to parcels"),
        ({"models": "xgboost"}, "Choose from: random_forest, logistic"),
        ({"presences": {"forest": "covre"}}, "Did you mean 'cover'"),
        ({"presences": {"forest": "cover:forrest"}}, "Did you mean 'forest'"),
        ({"presences": {"forest": "height"}}, "values outside 0 to 1"),
        ({"presences": {"sets": {"all": {"bands": "cover:frest"}}}}, "Did you mean 'cover:forest'"),
        ({"presences": {"square_km": 20}}, "presences.square_km"),
        ({"presences": {"exclusion_km": 5}}, "5000 m from all known sites"),
        ({"presences": {"regions": {"path": "regions.gpkg", "column": "nme"}}}, "regions.*'name'"),
        (
            {
                "presences": {
                    "checks": {"a": {"path": "stands.gpkg", "column": "kind", "breaks": 1}}
                }
            },
            "presences.checks.a: `breaks` needs numbers",
        ),
    ],
)
def test_a_mistake_is_named(tmp_path, changes, message):
    with pytest.raises(InputError, match=message):
        write_study(tmp_path, **changes).run(until="table", progress=False)


def test_the_preset_has_the_papers_eight_models_and_rules(tmp_path):
    config = read_config(write_preset(tmp_path, "sweden-hcvf"))
    assert (len(config.sets), config.validation.folds, config.mappable_sets) == (
        8,
        10,
        ["selected"],
    )
    for options in config.presences.sets.values():
        for layer, _, band in (name.partition(":") for name in options.bands):
            assert layer == "xy" or band in config.layers[layer].bands


def test_the_preset_takes_no_clear_cut_for_forest_and_no_background_for_ground(tmp_path):
    cover = read_config(write_preset(tmp_path, "sweden-hcvf")).layers["cover"]
    codes = np.uint16([[111, 127, 118, 128, 0]]).repeat(10, axis=0).repeat(10, axis=1)
    path = str(write(tmp_path / "nmd.tif", codes))
    layout, patch = read(cover.model_copy(update={"path": (path,)}), make_grid(100, 500))
    found = dict(zip(layout.bands, patch.values[:, 0], strict=True))
    np.testing.assert_array_equal(found["forest"], [1, 1, 0, 0, np.nan])
    np.testing.assert_array_equal(found["logged"], [0, 0, 1, 1, np.nan])


def test_the_preset_has_a_buffer_as_wide_as_its_windows(tmp_path):
    config = read_config(write_preset(tmp_path, "sweden-hcvf"))
    widths_km = [getattr(layer, "widest_window_km", 0) for layer in config.layers.values()]
    assert max(config.validation.buffers_km) >= max(widths_km) > 10


def test_the_demo_recovers_each_regions_planted_driver(tmp_path):
    config = read_config(write_demo(tmp_path, preset="sweden-hcvf", size=0.5))
    cheap = {
        "feature_sets": {"selected": config.sets["selected"]},
        "models": ("random_forest",),
        "presences": config.presences.model_copy(update={"sets": {}}),
        "validation": config.validation.model_copy(update={"buffers_km": (0.0,), "folds": 3}),
    }
    result = Study(config.model_copy(update=cheap)).run(progress=False)
    leading = result.table("importance").sort_values("importance").groupby("region")["band"].last()
    curves = result.table("partial_dependence").groupby(["region", "band"])["mean"]
    rises = curves.last() - curves.first()
    planted = {
        "Mountains": ("elevation:mean", 1),
        "North": ("cover:logged", -1),
        "South": ("height:mean", 1),
        "Coast": ("cover:broadleaf", 1),
    }
    for region, (band, sign) in planted.items():
        assert leading[region].startswith(band)
        assert sign * rises[region, leading[region]] > 0.3
    tests = result.table("check_tests")
    assert len(tests) == 6
    assert (tests["low"] > 0).all()


def test_norways_old_stands_as_known_sites_rank_other_stands_by_age(real_data, tmp_path):
    folder = real_data / "norway"
    stands = gpd.read_file(folder / "stands.gpkg")
    known = (stands["age_class"] == "old") & (stands["stand_id"] % 2 == 0)
    stands[known].to_file(tmp_path / "known.gpkg")
    stands[~known].to_file(tmp_path / "others.gpkg")
    ages = {"path": tmp_path / "others.gpkg", "column": "age", "breaks": [40, 80, 120]}
    forest = {"source": "landcover", "path": "Species.tif", "shares": {"forest": "1-3", "pine": 2}}
    settings = {
        "output": tmp_path / "out",
        "grid": {"crs": "EPSG:25832", "resolution_m": 32},
        "presences": {
            "path": tmp_path / "known.gpkg",
            "forest": "species",
            **{"min_patch_ha": 0.3, "exclusion_km": 0.2, "spacing_km": 0.2, "square_km": 2},
            "checks": {"age": ages},
        },
        "layers": {"species": forest}
        | {n: {"source": "statistics", "path": f"{n}.tif"} for n in ("H_dm", "V_m3ha", "N")},
        "validation": {"folds": 5, "buffers_km": [0, 0.5], "max_trees": 50},
    }
    result = Study.from_dict(settings, folder).run(progress=False)
    assert result.summary["roc_auc"][-1]["low"] > 0.7
    assert (result.table("check_tests").query("second == '120 or more'")["low"] > 0).sum() == 3
