from pathlib import Path
from xml.etree import ElementTree

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import shapely

from ogfcloud import InputError, design_survey, estimate_survey
from ogfcloud.survey import frame
from tests import tiny
from tests.survey.field import parcels_at, visit


@pytest.fixture
def survey(plain_result, tmp_path):
    return design_survey(plain_result, output=tmp_path)


@pytest.fixture(scope="module")
def awkward(tmp_path_factory):
    """Slanted parcels with hostile names, one in two parts, over a raster with gaps."""
    folder = tmp_path_factory.mktemp("awkward")
    tiny.write_study(folder)
    parcels = tiny.make_parcels()
    parcels["name"] = "=1+<b>" + parcels["name"]
    parcels["geometry"] = parcels.rotate(10)
    parcels.loc[0, "geometry"] = shapely.union_all(parcels.geometry[[0, 93]])
    parcels.drop(93).to_file(folder / "parcels.gpkg")
    height = tiny.make_height()
    height[3::11, 3::5] = np.nan
    tiny.write_raster(folder / "height.tif", height)
    return tiny.write_study(folder).run(progress=False)


def test_the_strata_are_the_mapped_ground(survey, plain_result):
    area = survey.strata["area_ha"]
    assert area.filter(like="old-growth").sum() == 32 * tiny.PARCEL_HA
    assert area.sum() == plain_result.summary["mapped_ha"]
    assert (0.25 / survey.sites["inclusion_probability"]).sum() == pytest.approx(area.sum())


def test_the_three_files_hold_the_same_sites_in_the_parcels_named(survey):
    sheet = pd.read_csv(survey.sheet, dtype={"parcel_id": str})
    assert parcels_at(sheet)["name"].tolist() == sheet["parcel_id"].tolist()
    for name, layer, column in [
        ("sites.gpkg", "sites", "site"),
        ("sites.gpx", "waypoints", "name"),
    ]:
        points = gpd.read_file(Path(survey.path, name), layer=layer)
        assert points[column].tolist() == sheet["site"].tolist()
        np.testing.assert_allclose(points.get_coordinates(), sheet[["longitude", "latitude"]])


def test_the_sheet_does_not_give_the_map_away(survey):
    assert (
        ",".join(pd.read_csv(survey.sheet)) == "site,parcel_id,latitude,longitude,old_growth,notes"
    )
    strata = survey.sites["stratum"]
    assert (strata != strata.shift()).sum() > len(strata) / 4


def test_pixel_numbers_reach_every_mapped_pixel_once(awkward, monkeypatch):
    monkeypatch.setattr(frame, "_TILE", 16)
    pixels = np.rint(awkward.parcels["mapped_ha"] / 0.25).astype(int)
    sites = pd.DataFrame(
        [(parcel, k) for parcel, count in pixels.items() for k in range(count)],
        columns=["unit", "pixel"],
    )
    with frame.open_frame(awkward) as mapped:
        points = mapped.centres(sites)
        cells = {mapped.raster.index(point.x, point.y) for point in points}
        assert mapped.units_at(points[::40])["parcel_id"].tolist() == (
            awkward.parcels["parcel_id"][sites["unit"][::40]].tolist()
        )
    assert len(cells) == len(sites)
    assert cells == set(zip(*np.nonzero(~tiny.read_map(awkward, "old_growth").mask), strict=True))


def test_a_formula_or_html_in_an_id_stays_text(awkward):
    survey = design_survey(awkward)
    for file in (survey.sheet, survey.store.url(f"rankings/{survey.id}.csv")):
        assert pd.read_csv(file)["parcel_id"].str.startswith("'=1+<b>").all()
    gpx = ElementTree.parse(Path(survey.path, "sites.gpx"))
    assert "".join(gpx.getroot().itertext()).split() == survey.sites.index.tolist()


def test_the_ranking_holds_no_site_and_no_labelled_parcel(survey, plain_result):
    ranked = set(gpd.read_file(survey.store.url(f"rankings/{survey.id}.gpkg"))["parcel_id"])
    unlabelled = set(plain_result.parcels.query("label.isna()")["parcel_id"])
    assert ranked == unlabelled - set(survey.sites["parcel_id"]) != set()


def test_designing_again_keeps_a_filled_in_sheet(survey, plain_result, tmp_path):
    visit(survey).to_csv(survey.sheet, index=False)
    filled = Path(survey.sheet).read_bytes()
    assert design_survey(plain_result, output=tmp_path) == survey
    assert design_survey(plain_result, margin=0.2, output=tmp_path) != survey
    assert Path(survey.sheet).read_bytes() == filled
    with pytest.raises(InputError, match="Name the sheet"):
        estimate_survey(plain_result, output=tmp_path)


def test_a_survey_is_never_put_inside_a_result(plain_result):
    with pytest.raises(InputError, match="inside a result"):
        design_survey(plain_result, output=plain_result.path)


def test_a_study_in_place_of_its_result_is_told_what_to_give(tmp_path):
    with pytest.raises(InputError, match=r"study\.latest\(\)"):
        design_survey(tiny.write_study(tmp_path))
