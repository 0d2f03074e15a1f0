"""The interactive map, in headless Chromium with no network."""

import io
import json
import shutil

import fsspec
import numpy as np
import pandas as pd
import pytest
import shapely
from PIL import Image

from ogfcloud import InputError, Result
from ogfcloud.report import explorer, styles
from ogfcloud.report.page import write_report
from tests import tiny

MARKUP = '</script><img src=x onerror="console.error(1)"><b>&amp; 森林'
FORMULA = '=HYPERLINK("x")'


@pytest.fixture(scope="module")
def browser():
    api = pytest.importorskip("playwright.sync_api", reason="Playwright is not installed")
    program = next(filter(None, map(shutil.which, ["chromium", "google-chrome"])), None)
    if not program:
        pytest.skip("neither chromium nor google-chrome is on the PATH")
    with api.sync_playwright() as playwright:
        no_hosts = "--host-resolver-rules=MAP * ~NOTFOUND"
        yield playwright.chromium.launch(executable_path=program, args=[no_hosts])


@pytest.fixture
def page(browser):
    """A page that must log no error and ask for nothing but the file that it opens."""
    page, faults = browser.new_page(offline=True, viewport={"width": 1200, "height": 900}), []
    page.on("console", lambda message: message.type == "error" and faults.append(message.text))
    page.on("pageerror", lambda error: faults.append(str(error)))
    page.on("request", lambda asked: asked.url.endswith(".html") or faults.append(asked.url))
    yield page
    page.close()
    assert faults == []


def open_map(page, file):
    page.goto(file.as_uri())
    page.wait_for_selector(".explorer[aria-busy=false]")
    return page.locator(".leaflet-container")


def picture(canvas):
    return np.asarray(Image.open(io.BytesIO(canvas.screenshot())).convert("RGB"))


def places(canvas):
    """Each parcel's middle on the screen, from where the layer of classes has paint."""
    image = picture(canvas)
    painted = sum((image == rgb(colour)).all(axis=2) for colour in styles.PIXEL_CLASSES.values())
    rows, columns = np.nonzero(painted)
    row, column = np.divmod(np.arange(tiny.ROWS * tiny.COLUMNS), tiny.COLUMNS)
    x = columns.min() + np.ptp(columns) * (8 * column + 3) / (8 * tiny.COLUMNS - 2)
    y = rows.min() + np.ptp(rows) * (8 * row + 3) / (8 * tiny.ROWS - 2)
    return x.astype(int), y.astype(int)


def rgb(colour):
    return list(bytes.fromhex(colour[1:]))


def card(page):
    rows = page.locator(".parcel dl div")
    return dict(zip(*(rows.locator(tag).all_inner_texts() for tag in ("dt", "dd")), strict=True))


def test_the_report_switches_layers_and_describes_a_clicked_parcel(page, tiny_result, tmp_path):
    canvas, found = open_map(page, tiny_result.path / "report.html"), tiny_result.parcels
    seen = {}
    for layer in ["Folds", "Labels", "Dissimilarity", "Probability", "Class"]:
        page.get_by_label(layer, exact=True).check()
        seen[layer] = picture(canvas)
        assert page.locator(".key:visible").count() == 1
    assert len({image.tobytes() for image in seen.values()}) == len(seen)
    (x, y), old = places(canvas), found["old_growth"].to_numpy(bool)
    assert ((seen["Class"][y, x] == rgb(styles.OLD_GROWTH)).all(axis=1) == old).all()
    # Viridis is greener where it is higher, so the raster lies on the right parcels.
    assert np.mean((seen["Probability"][y, x, 1] > 128) == old) > 0.85

    canvas.click(position={"x": int(x[62]), "y": int(y[62])})
    parcel, drivers = found.iloc[62], tiny_result.table("drivers").iloc[62]
    assert page.locator(".parcel h3").inner_text() == "Parcel 062"
    shown = card(page)
    assert float(shown["Score"]) == pytest.approx(parcel["score"], abs=0.005)
    assert float(shown["Dissimilarity (DI)"]) == pytest.approx(parcel["dissimilarity"], rel=0.005)
    assert (shown["Label"], shown["Mapped as"]) == ("Not old-growth", "Not old-growth")
    assert shown["height"] == f"\N{MINUS SIGN}{-drivers['shap_height']:.2f}"
    page.screenshot(path=tmp_path / "clicked.png")


def test_ids_that_hold_markup_or_a_formula_stay_text(page, tmp_path):
    frame = tiny.make_parcels()
    frame.loc[[0, 1], "name"] = MARKUP, FORMULA
    study = tiny.write_study(tmp_path, map={"area_replicates": 0})
    frame.to_file(tmp_path / "parcels.gpkg")
    result = study.run(progress=False)
    open_map(page, result.path / "report.html")
    for name in (MARKUP, FORMULA):
        page.get_by_label("Find a parcel").fill(name)
        page.keyboard.press("Enter")
        assert page.locator(".parcel h3").text_content() == f"Parcel {name}"
        assert page.locator(".parcel img, .parcel b").count() == 0
    assert pd.read_csv(result.path / "tables/drivers.csv")["parcel_id"][1] == f"'{FORMULA}"


def test_a_notebook_shows_the_map_in_a_frame(page, tiny_result, tmp_path):
    file = tmp_path / "notebook.html"
    file.write_text(f"<meta charset=utf-8>{tiny_result.explore()._repr_html_()}", encoding="utf-8")
    page.goto(file.as_uri())
    frame = page.frame_locator("iframe")
    frame.locator(".explorer[aria-busy=false]").wait_for()
    frame.get_by_label("Find a parcel").fill("007")
    page.keyboard.press("Enter")
    assert frame.locator(".parcel h3").inner_text() == "Parcel 007"


def test_change_and_the_region_are_layers_when_a_result_has_them(page, folder):
    for name in ("change", "region_probability", "region_old_growth"):
        shutil.copy(folder / "probability.tif", folder / f"{name}.tif")
    hectares = {"forest": 900, "old_growth": 300, "unmapped": 0, "old_growth_not_applicable": 120}
    summary = Result(folder).summary | {f"region_{key}_ha": ha for key, ha in hectares.items()}
    (folder / "summary.json").write_text(json.dumps(summary | {"compared_with": "earlier"}))
    write_report(Result(folder))
    canvas = open_map(page, folder / "report.html")
    before = picture(canvas)
    page.get_by_label("Change", exact=True).check()
    assert (picture(canvas) != before).any()
    page.get_by_label("Region", exact=True).check()
    assert (picture(canvas) == before).all()
    words = " ".join(page.locator("section:has(h2:text-is('Region'))").inner_text().split())
    assert "300 ha in 900 ha of forest Of this, outside the area of applicability 120 ha" in words


def test_a_large_raster_is_bounded_and_is_finer_around_the_parcels(folder, monkeypatch):
    monkeypatch.setattr(explorer, "MOST_PIXELS", 10_000)
    values = np.zeros((640, 960), "float32")
    tiny.write_raster(folder / "dissimilarity.tif", values, nodata=-9999)
    result = Result(folder)
    (block,) = explorer.blocks(result)
    (layer,) = (one for one in block.layers if one.title == "Dissimilarity")
    assert [Image.open(io.BytesIO(image.png)).size for image in layer.images] == [
        (120, 80),
        (94, 62),
    ]
    assert layer.images[1].bounds == tuple(result.parcels.total_bounds)
    assert "shown at about 400 m, and around the parcels at 50 m" in layer.caption


def test_outlines_keep_holes_parts_slivers_and_empty_shapes_in_step():
    ring = shapely.box(0, 0, 900, 900) - shapely.box(300, 300, 600, 600)
    pair = shapely.box(0, 0, 100, 100) | shapely.box(200, 0, 300, 100)
    shapes = np.array([ring, shapely.Polygon(), pair, shapely.box(0, 0, 500, 2)])
    found = explorer.outlines(shapes, cell_m=16)
    assert found["rings"] == [2, 0, 2, 1]
    points = np.reshape(found["moves"], (-1, 2)).cumsum(axis=0) * found["step_m"]
    rings = np.split(points, np.cumsum(found["vertices"])[:-1])
    assert [shapely.Polygon(one).area for one in rings] == [810_000, 90_000, 10_000, 10_000, 1000]


def test_a_result_without_its_map_says_so(folder):
    (folder / "map.html").unlink()
    with pytest.raises(InputError, match=r"has no map\.html"):
        Result(folder).explore()


def test_a_result_that_is_not_on_disk_shows_the_same_map(tiny_result):
    memory = fsspec.filesystem("memory")
    memory.pipe({f"/far/{name}": tiny_result.read(name) for name in ("summary.json", "map.html")})
    assert Result("memory://far").explore() == tiny_result.explore()
    memory.rm("/far", recursive=True)
