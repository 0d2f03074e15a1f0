"""With the output on S3, a run makes few requests, and more fits make no more."""

import logging
import shutil
from collections import Counter

import pytest
from s3fs import S3FileSystem

from ogfcloud.engine import answers, lease, progress
from ogfcloud.engine.store import Store
from tests import tiny
from tests.servers import serve

OUTPUT = "s3://bucket/my study [1]"


@pytest.fixture(scope="module")
def s3(tmp_path_factory):
    folder = tmp_path_factory.mktemp("s3")
    # Zarr never closes its connections, which asyncio reports when they are dropped.
    logging.getLogger("asyncio").setLevel(logging.CRITICAL)
    with serve(folder) as server, pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_ENDPOINT_URL", server.url)
        # Only these follow the clock.
        patch.setattr(answers, "SAVE_EVERY_S", 3600)
        patch.setattr(progress, "_WRITE_EVERY_S", 3600)
        patch.setattr(lease, "HEARTBEAT_S", 3600)
        server.folder = folder
        yield server
    S3FileSystem.clear_instance_cache()


@pytest.fixture(scope="module")
def first(s3, tmp_path_factory):
    """The tiny study's folder, its result on S3, and the requests that made it."""
    folder = tmp_path_factory.mktemp("distant")
    return folder, *counted(s3, tiny.write_study(folder, output=OUTPUT).run, progress=False)


def counted(server, command, *arguments, **options):
    server.reset()
    return command(*arguments, **options), Counter(one["method"] for one in server.requests())


def test_a_run_gives_the_result_that_it_gives_on_disk_in_few_requests(first, plain_result):
    _, result, requests = first
    tiny.assert_same_results(result, plain_result)
    assert result.id[-8:] == plain_result.id[-8:]  # the key of all that it holds
    assert requests.total() <= 300, requests


def test_its_maps_and_predictions_are_those_on_disk(first, plain_result):
    folder, result, _ = first
    stored = plain_result.maps
    assert result.maps.equals(stored)
    found = result.predict(tiny.write_study(folder, output=OUTPUT).cube(progress=False))
    assert found.where(stored.notnull()).equals(stored)


def test_a_rerun_and_the_commands_beside_it_cost_a_few_requests(s3, first):
    folder, result, _ = first
    study = tiny.write_study(folder, output=OUTPUT)
    again, requests = counted(s3, study.run, progress=False)
    assert (again.id, tiny.computed(study)) == (result.id, {})
    commands = {
        "status": study.status,
        "latest": study.latest,
        "plan": study.plan,
        "update": study.update,
        "prune": lambda: study.prune(1),
    }
    found = {name: counted(s3, command)[1].total() for name, command in commands.items()}
    most = {"status": 5, "latest": 3, "plan": 4, "update": 15, "prune": 16}
    assert requests.total() <= 16
    assert {name: count for name, count in found.items() if count > most[name]} == {}


def test_more_fits_cost_no_more_requests_in_a_run_or_in_going_over_its_stages(s3, first):
    def requests_of(trials):
        output = f"s3://bucket/{trials}"
        study = tiny.write_study(first[0], output=output, validation={"trials": trials})
        fresh = counted(s3, study.run, until="validate", progress=False)[1]
        fits = tiny.computed(study)["validate"]
        again = counted(s3, study.run, until="validate", progress=False)[1]
        assert tiny.computed(study) == {}
        return fits, fresh["PUT"], again.total()

    (few, *cost), (many, *same) = requests_of(2), requests_of(9)
    assert many > 2 * few
    assert cost == same


def test_a_damaged_cache_on_s3_is_mended_and_pruned_in_one_request(s3, first, plain_result):
    copy = shutil.copytree(s3.folder / OUTPUT.removeprefix("s3://"), s3.folder / "bucket/damaged")
    for number, file in enumerate(sorted(copy.glob("cache/*/*.ogf"))):
        file.write_bytes(file.read_bytes()[: (0, 20, -1)[number % 3]])
    shutil.rmtree(copy / "results")
    study = tiny.write_study(first[0], output="s3://bucket/damaged")
    tiny.assert_same_results(study.run(progress=False), plain_result)
    assert counted(s3, study.prune, 1, cache=True)[1]["POST"] == 2  # and one for the old lease
    assert Store(study.config.output).files("cache") == []


def test_a_listing_and_a_deletion_go_on_past_a_thousand_files(s3):
    (folder := s3.folder / "bucket/many/a b").mkdir(parents=True)
    for number in range(1001):
        (folder / str(number)).touch()
    store = Store("s3://bucket/many")
    assert (len(store.files("a b")), store.read("a b/7", 0, 10)) == (1001, b"")
    store.remove("a b")
    assert list(folder.iterdir()) == []
