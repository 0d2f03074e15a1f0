"""The pages in headless Chromium, in which no host's name can be resolved."""

import io
import json
import re
import shutil
import threading
from collections import defaultdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pandas as pd
import pyproj
import pytest
import shapely
from PIL import Image

from ogfcloud import Result
from ogfcloud.report import styles
from ogfcloud.report.advice import caveats
from ogfcloud.report.alerts import Chip, alerts_page, to_png
from ogfcloud.report.page import write_report
from tests import tiny
from tests.report.kinds import CLASS, FORMULA, KINDS, MARKUP

DESKTOP, PHONE = {"width": 1200, "height": 900}, {"width": 320, "height": 640}
TO_GRID = pyproj.Transformer.from_crs(4326, tiny.CRS)
TWO_FRAMES = "new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))"
CUT_OFF = """[...document.querySelectorAll("td, dd, dt, p, li, label, h1, h3, img, .card")]
    .filter((one) => one.checkVisibility() && one.getBoundingClientRect().right > innerWidth
        || one.matches("td, dd, .card") && one.scrollWidth > one.clientWidth + 1)
    .map((one) => one.outerHTML.slice(0, 200))"""


@pytest.fixture(scope="module")
def browser():
    api = pytest.importorskip("playwright.sync_api", reason="Playwright is not installed")
    program = next(filter(None, map(shutil.which, ["chromium", "google-chrome"])), None)
    if not program:
        pytest.skip("neither chromium nor google-chrome is on the PATH")
    with api.sync_playwright() as playwright:
        no_hosts = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        yield playwright.chromium.launch(executable_path=program, args=[no_hosts])


@pytest.fixture
def page(browser):
    """A page that must log no error, and ask for nothing but its own file or a test's tiles."""
    page, faults = browser.new_page(viewport=DESKTOP), []
    allowed = re.compile(r"file:.*\.html$|http://127\.0\.0\.1:")
    page.set_default_timeout(120_000)
    page.on("console", lambda message: message.type == "error" and faults.append(message.text))
    page.on("pageerror", lambda error: faults.append(str(error)))
    page.on("request", lambda asked: allowed.match(asked.url) or faults.append(asked.url))
    yield page
    page.close()
    assert faults == []


def open_map(page, result, name="report.html"):
    page.goto((result.path / name).as_uri())
    page.wait_for_selector(".explorer[aria-busy=false]")
    return page.locator(".canvas")


def picture(canvas):
    return np.asarray(Image.open(io.BytesIO(canvas.screenshot())).convert("RGB"))


def rgb(colour):
    return list(bytes.fromhex(colour[1:]))


def card(page):
    """The title, and the facts."""
    pairs = "rows => rows.map((row) => [...row.children].map((one) => one.textContent))"
    return page.text_content(".card h3"), dict(page.eval_on_selector_all(".card dl div", pairs))


def find(page, name):
    page.get_by_label("Find by id or name").fill(name)
    page.keyboard.press("Enter")


def on_grid(position):
    """The x and y of a place that the page words in degrees north and east."""
    return TO_GRID.transform(*map(float, re.fullmatch(r"(.+)° N, (.+)° E", position).groups()))


def cell_at(position, step=tiny.STEP):
    x, y = on_grid(position)
    return int((tiny.NORTH - y) // step), int((x - tiny.WEST) // step)


def serious_faults(page, *, methods=False):
    from axe_playwright_python.sync_playwright import Axe

    found = Axe().run(page, None if methods else {"exclude": ["#methods"]}).response["violations"]
    return [
        (one["id"], one["nodes"][0]["html"][:200], one["nodes"][0]["failureSummary"])
        for one in found
        if one["impact"] in ("serious", "critical")
    ]


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_works_by_keyboard_and_fits_a_phone_a_desktop_and_paper(page, result_of, kind):
    result = result_of(kind)
    canvas = open_map(page, result)
    assert page.locator(".lead").first.bounding_box()["y"] < PHONE["height"] / 2
    assert page.locator("main :is(b, img[src=x]), .legend i i").count() == 0
    assert all("White: " in key for key in page.locator(".key").all_text_contents())
    page.locator("[name=layer]").last.press("Space")
    assert page.locator(".key").last.is_visible()
    for size in (DESKTOP, PHONE):
        page.set_viewport_size(size)
        page.evaluate(TWO_FRAMES)  # in which the map takes its new size
        page.get_by_role("button", name="Whole map").focus()
        page.keyboard.press("Enter")
        page.keyboard.press("Tab")
        assert canvas.evaluate("one => getComputedStyle(one).outline").endswith("solid 3px")
        page.keyboard.press("Enter")
        assert card(page)[1]["Position"] == page.text_content(".readout")
        ours, maps = page.locator(".card").bounding_box(), canvas.bounding_box()
        assert ours["x"] >= maps["x"] + maps["width"] or ours["y"] >= maps["y"] + maps["height"]
        assert page.evaluate(CUT_OFF) == []
        assert page.evaluate("document.documentElement.scrollWidth") <= size["width"]
        # The methods are long, and are of the same few blocks in every kind.
        assert serious_faults(page, methods=kind == "parcels") == []
        page.keyboard.press("Escape")
        assert page.text_content(".card") == ""
    pdf = page.pdf(format="A4")
    assert 1 <= len(re.findall(rb"/Type /Page\b", pdf)) <= (4 if kind == "region" else 3)
    page.emulate_media(media="print")
    assert page.locator(".still img").is_visible()
    assert page.locator("#methods, .explorer").filter(visible=True).count() == 0


def test_the_layers_lie_on_their_parcels_and_a_click_agrees_with_the_files(page, result_of):
    result = result_of("parcels")
    canvas, parcels = open_map(page, result), result.parcels
    page.get_by_label("Patches", exact=True).uncheck()
    page.get_by_label("Predicted class").check()
    image = picture(canvas)
    painted = sum((image == rgb(one)).all(axis=2) for one in (styles.OTHER, styles.OLD_GROWTH))
    rows, columns = np.nonzero(painted)
    row, column = np.divmod(np.arange(len(parcels)), tiny.COLUMNS)
    x = (columns.min() + np.ptp(columns) * (8 * column + 3.5) / (8 * tiny.COLUMNS - 2)).astype(int)
    y = (rows.min() + np.ptp(rows) * (8 * row + 3.5) / (8 * tiny.ROWS - 2)).astype(int)
    # The zoom buttons and the scale lie over the first column.
    old = (image[y, x] == rgb(styles.OLD_GROWTH)).all(axis=1)
    assert (old == parcels["old_growth"])[column > 0].all()
    page.get_by_label("Reference labels").check()
    labelled = (picture(canvas)[y, x] == rgb(styles.LABELLED_OLD)).all(axis=1)
    assert (labelled == parcels["label"].eq(1).fillna(False))[column > 0].all()

    canvas.click(position={"x": int(x[62]), "y": int(y[62])})
    (title, shown), drivers = card(page), result.table("drivers").iloc[62]
    assert (title, shown["Predicted"]) == ("Parcel 062", "Not old-growth")
    assert shown["height"] == f"\N{MINUS SIGN}{-drivers['shap_height']:.2f}"
    assert cell_at(shown["Position"]) == (5 * 8 + 4, 2 * 8 + 4)
    assert shown["Probability"] == f"{tiny.read_map(result, 'probability')[44, 20]:.2f}"
    index = tiny.read_map(result, "dissimilarity")[cell_at(shown["Position"], 100)]
    limit = result.summary["aoa_threshold"]
    assert float(shown["Dissimilarity"]) == pytest.approx(index, abs=limit / 80)
    assert shown["Applicability"] == ("Model applies" if index <= limit else "Does not apply")


def test_a_search_opens_a_parcel_and_a_failed_one_closes_it(page, result_of):
    open_map(page, result_of("parcels"))
    whole = page.text_content(".readout")
    for name in (MARKUP, FORMULA, "003"):
        find(page, name)
        assert card(page)[0] == f"Parcel {name}"
    assert (card(page)[1]["Area (ha)"], card(page)[1]["Mapped (ha)"]) == ("9.0", "3.0")
    assert "not available" not in card(page)[1].values()
    find(page, "nothing")
    assert page.text_content(".card") == ""
    assert "Nothing on the map" in page.text_content(".message")
    page.locator(".canvas").press("Enter")
    assert card(page)[0] == "Parcel 003"
    page.get_by_role("button", name="Whole map").click()
    assert page.text_content(".readout") == whole


def test_the_best_unlabelled_stands_are_sorted_filtered_and_found(page, result_of):
    result = result_of("parcels")
    open_map(page, result)
    table, parcels = page.locator(".places:has(h3:text-is('Parcels'))"), result.parcels
    ids = table.locator("tbody td:first-child")
    table.get_by_label("No label").check()
    best = parcels[parcels["label"].isna()].set_index("parcel_id")
    assert table.locator("output").inner_text().startswith("10 of 24 rows")
    assert best["old_growth"][ids.all_text_contents()].tolist() == [True] * 8 + [False] * 2
    table.get_by_role("button", name="Show more").click()
    table.get_by_role("button", name="Latitude").press("Enter")
    norths = best.centroid.y[ids.all_text_contents()]
    assert (len(norths), norths.is_monotonic_decreasing) == (24, True)
    table.get_by_label("At least").fill("9.5")
    assert ids.count() == 0
    table.get_by_label("At least").fill("9")
    table.get_by_label("Filter Parcels").fill("09")
    assert set(ids.all_text_contents()) == {one for one in best.index if "09" in one}

    first = ids.first.text_content()
    ids.first.locator("button").press("Enter")
    (title, shown), shape = card(page), best.geometry[first]
    assert title == f"Parcel {first}"
    middle = pytest.approx((shape.centroid.x, shape.centroid.y), abs=3)
    assert TO_GRID.transform(float(shown["Latitude"]), float(shown["Longitude"])) == middle
    assert on_grid(page.text_content(".readout")) == middle
    page.keyboard.press("Escape")
    assert page.evaluate("document.activeElement.textContent") == first


def test_plots_zones_and_the_class_keep_their_users_names(page, result_of):
    result = result_of("plots")
    canvas = open_map(page, result)
    assert CLASS in page.text_content(".lead")
    assert (picture(canvas) == rgb(styles.LABELLED_OLD)).all(axis=2).any()
    find(page, MARKUP)
    assert card(page)[0] == f"Plot {MARKUP}"
    canvas.press("Enter")
    title, shown = card(page)
    assert (title, shown["Reference label"].lower()[-len(CLASS) :]) == (f"Plot {MARKUP}", CLASS)
    page.get_by_role("button", name="East: show on the map").first.click()
    zones = result.table("zones").set_index(["zoning", "zone"])
    estimate = zones["old_growth_ha"][MARKUP, "East"]
    assert card(page)[1][f"{CLASS.capitalize()} (ha)"] == f"{estimate:.0f}"
    canvas.press("Enter")
    assert card(page)[1][MARKUP] == "East"


def test_the_presence_map_alone_has_its_caveats_regions_sites_and_values(page, result_of):
    result = result_of("presences")
    canvas = open_map(page, result, "map.html")
    assert (abs(picture(canvas) - np.array(rgb(styles.PATCH))) < 60).all(axis=2).any()
    header = page.text_content("header")
    assert caveats(result)
    assert all(text in header for text in [result.summary["name"], *caveats(result)])
    assert serious_faults(page) == []
    find(page, "east")
    box = canvas.bounding_box()
    canvas.click(position={"x": box["width"] / 2 + 4, "y": box["height"] / 2 + 4})
    shown = card(page)[1]
    value = tiny.read_map(result, "likelihood")[cell_at(shown["Position"], 100)]
    assert (shown["Regions"], shown["Relative likelihood"]) == ("East", f"{value:.2f}")
    assert shown["Applicability"] in styles.APPLICABILITY
    page.get_by_role("link", name="Read the report").click()
    assert page.url.endswith("report.html")


def test_a_notebook_shows_the_map_in_a_frame(page, tiny_result, tmp_path):
    file = tmp_path / "notebook.html"
    file.write_text(f"<meta charset=utf-8>{tiny_result.explore()._repr_html_()}", encoding="utf-8")
    page.goto(file.as_uri())
    frame = page.frame_locator("iframe")
    frame.locator(".explorer[aria-busy=false]").wait_for()
    frame.get_by_label("Find by id or name").fill("007")
    page.keyboard.press("Enter")
    assert frame.locator(".card h3").inner_text() == "Parcel 007"
    assert frame.locator("a[href$='.html']").count() == 0


def test_the_alerts_page_names_the_class_and_fits_a_phone(page, tmp_path):
    day, outline = pd.Timestamp("2021-06-01"), shapely.box(2, 2, 6, 6)
    patch = dict.fromkeys(["last_standing", "first_seen", "confirmed"], day) | {"geometry": outline}
    patch |= dict.fromkeys(["rank", "area_ha", "latitude", "longitude", "probability"], 1)
    summary = defaultdict(int, name=MARKUP, positive_class=CLASS, notes=[], created="2021-07-01")
    png = to_png(np.zeros((8, 8, 3), "uint8"))
    html = alerts_page(summary, pd.DataFrame([patch]), [Chip(png, png, outline, (0, 0, 8), 80)])
    (file := tmp_path / "alerts.html").write_text(html, encoding="utf-8")
    page.set_viewport_size(PHONE)
    page.goto(file.as_uri())
    assert page.inner_text("main").count(CLASS) == 2
    assert page.evaluate(CUT_OFF) == serious_faults(page) == []


@pytest.fixture
def tiles():
    """A server of tiles that are red north-east of the tiny study's middle, and else blue."""
    x, y = pyproj.Transformer.from_crs(tiny.CRS, 3857).transform(402_400, 5_048_400)

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            zoom, column, row = map(int, self.path.split("/")[1:])
            steps, world_m = (np.arange(256) + 0.5) / 256, 2 * np.pi * 6_378_137
            east = ((column + steps) / 2**zoom - 0.5) * world_m > x
            north = (0.5 - (row + steps) / 2**zoom) * world_m > y
            colours = np.where(np.outer(north, east)[..., None], [255, 0, 0], [0, 0, 255])
            self.send_response(200)
            self.end_headers()
            Image.fromarray(colours.astype("uint8")).save(self.wfile, "png")

    asked = []
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/{{z}}/{{x}}/{{y}}", asked
        server.shutdown()


def test_the_base_map_loads_only_when_asked_and_lies_on_its_ground(page, folder, tiles):
    (url, asked), summary = tiles, Result(folder).summary
    summary["settings"]["map"]["base_map"] = {"url": url, "credit": "Simulated tiles"}
    (folder / "summary.json").write_text(json.dumps(summary | {"tables": []}))
    write_report(Result(folder))
    canvas = open_map(page, Result(folder))
    page.get_by_label("Patches", exact=True).uncheck()
    assert asked == []
    page.get_by_label("Base map").check()
    page.get_by_label("Opacity").fill("0")
    assert page.get_by_text("Simulated tiles").first.is_visible()
    for _ in range(100):
        image = picture(canvas)
        if (image[100:-100, 100:-100, 1] > 200).sum() == 0:
            break
    rows, columns = np.nonzero((image == [255, 0, 0]).all(axis=2))
    corner = rows[columns < columns.min() + 20].max(), columns[rows > rows.max() - 20].min()
    assert corner == pytest.approx((image.shape[0] / 2, image.shape[1] / 2), abs=4)
