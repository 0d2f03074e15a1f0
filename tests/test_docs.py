"""The manual agrees with the code. `test_demo_run.py` follows the tutorial and the README."""

import re
import shlex
from fnmatch import fnmatch
from pkgutil import resolve_name

import numpy as np
import pandas as pd
import pytest
import typer
import yaml

import ogfcloud
from docs import reference
from ogfcloud.cli import app
from ogfcloud.io.xarrays import lazy_raster
from tests import tiny
from tests.pages import PAGES, ROOT, examples, spans, tokens

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


@pytest.mark.parametrize("page", reference.PAGES, ids=lambda page: page.name)
def test_the_references_are_current(page):
    assert page.read_text(encoding="utf-8") == reference.PAGES[page]()


def links(page):
    found = (token.attrs.get("href") or token.attrs.get("src") for token in tokens(page))
    return [target for target in found if target and "://" not in target]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


@each_page
def test_links_lead_to_files_and_headings(page):
    for link in links(page):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


def test_the_functions_that_the_manual_names_can_be_imported():
    pattern = r"(validation|mapping|models|features)\.\w+\.[\w.]+"
    names = [name for page in PAGES for name in spans(page) if re.fullmatch(pattern, name)]
    assert len(names) > 15
    assert all(callable(resolve_name(f"ogfcloud.{name}")) for name in names)


def test_the_readme_leads_to_every_page():
    assert {f"docs/{page.name}" for page in ROOT.glob("docs/*.md")} <= set(links("README.md"))


def without_effect(command):
    """A command that parses its arguments and then does nothing."""
    command.callback = None
    for inner in getattr(command, "commands", {}).values():
        without_effect(inner)
    return command


@each_page
def test_commands_parse(page):
    lines = [line for text in examples(page, "sh") for line in text.splitlines()]
    # Within a sentence a command may be cut short, so only the names in it are checked.
    lines += [re.sub(r"[][]", "", text) + " --help" for text in spans(page)]
    for line in lines:
        if line.startswith("ogfcloud "):
            command = without_effect(typer.main.get_command(app))
            assert not command.main(shlex.split(line, comments=True)[1:], standalone_mode=False)


def whole_study(snippet):
    """A snippet of a study file or of its `layers`, with the required keys that it leaves out."""
    if all(isinstance(value, dict) and "source" in value for value in snippet.values()):
        snippet = {"layers": snippet}
    study = {"output": "out", "grid": {"crs": "EPSG:3035", "resolution_m": 10}} | snippet
    study["layers"] = {"height": {"source": "raster", "path": "h.tif"}} | study.get("layers", {})
    if "presences" not in study:
        parcels = study["parcels"] = {"path": "parcels.gpkg"} | study.get("parcels", {})
        if "rules" not in parcels and "labels" not in study:
            parcels.setdefault("label", {"column": "old", "positive": 1, "negative": 0})
    return study


@each_page
def test_yaml_fits_the_study_file(page, tmp_path):
    for text in examples(page, "yaml"):
        file = tmp_path / "study.yaml"
        file.write_text(yaml.safe_dump(whole_study(yaml.safe_load(text))), encoding="utf-8")
        assert ogfcloud.Study.from_file(file).config.layers


@pytest.fixture(scope="module")
def readers_folder(tmp_path_factory):
    """The files that the examples name: a study that has run, a survey's answers, and stands."""
    folder = tmp_path_factory.mktemp("reader")
    survey = ogfcloud.design_survey(tiny.write_study(folder).run(progress=False))
    pd.read_csv(survey.sheet).assign(old_growth="yes").to_excel(folder / "filled.xlsx", index=False)
    stands = tiny.make_parcels().set_crs("EPSG:32610", allow_override=True)  # by the Pacific
    stands.assign(age=np.where(stands["old"], 200, 40)).to_file(folder / "stands.shp")
    return folder


# The pages whose examples need no network. The tutorial's and the README's run elsewhere.
@pytest.mark.parametrize("name", ["outputs", "python", "surveys"])
def test_python_examples_run(name, readers_folder, monkeypatch):
    monkeypatch.chdir(readers_folder)
    rows = np.random.default_rng(0).normal(size=(60, 2))
    given = {
        "ogfcloud": ogfcloud,
        "study": ogfcloud.Study.from_file("study.yaml"),
        "parcels": tiny.make_parcels(),
        "height": lazy_raster(str(readers_folder / "height.tif")),
        "earlier": ogfcloud.Study.from_file("study.yaml").latest(),
        **{"train": rows[:40], "folds": np.arange(40) % 4, "query": rows[40:]},
    }
    texts = examples(f"docs/{name}.md", "python")
    assert texts
    for text in texts:
        exec(text, given)


@pytest.mark.parametrize("part", ["files", "tables", "columns", "hectares"])
def test_the_page_of_outputs_names_all_that_a_result_holds(tiny_result, part):
    held = {
        "files": [file.name + "/" * file.is_dir() for file in tiny_result.path.iterdir()],
        "tables": tiny_result.tables,
        "columns": tiny_result.parcels.columns.drop("geometry"),
        "hectares": [key for key in tiny_result.summary if "_ha" in key],
    }[part]
    named = spans("docs/outputs.md") + (spans("docs/analyses.md") if part == "tables" else [])
    assert [name for name in held if not any(fnmatch(name, one) for one in named)] == []
