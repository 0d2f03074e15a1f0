"""A study whose output is on MinIO."""

import json
import subprocess

import pytest
from botocore.retries.standard import ExponentialBackoff

from ogfcloud import InputError
from ogfcloud.engine import lease
from ogfcloud.engine.store import Store
from tests import tiny
from tests.engine.race import count_winners
from tests.services import storage


def test_a_run_gives_the_local_result_and_a_rerun_computes_nothing(bucket, tmp_path, plain_result):
    study = tiny.write_study(tmp_path, output=f"{bucket}/my study [1]")
    assert study.status()["state"] == "not started"
    run = subprocess.run(
        ["ogfcloud", "run", tmp_path / "study.yaml"], capture_output=True, text=True
    )
    assert run.returncode == 0, run.stderr
    assert [line for line in run.stderr.splitlines() if line and "spent" not in line] == []
    result = study.latest()
    tiny.assert_same_results(result, plain_result)
    assert study.status()["state"] == "finished"
    assert study.run(progress=False).path == result.path
    assert tiny.computed(study) == {}
    study.prune(1, cache=True)
    assert Store(study.config.output).files("cache") == []
    tiny.assert_same_results(study.latest(), plain_result)


def test_a_failure_is_never_taken_for_a_missing_file(bucket, faults, set_aws):
    set_aws(AWS_MAX_ATTEMPTS="1")
    faults.fail(1, kinds=[500])
    with pytest.raises(OSError, match="Internal"):
        Store(bucket).exists("latest.json")


def test_a_request_is_tried_eight_times_also_by_zarr(bucket, faults, tmp_path, monkeypatch):
    monkeypatch.setattr(ExponentialBackoff, "delay_amount", lambda *_: 0)
    tile = tiny.write_study(tmp_path, output=bucket).cube(progress=False)["height"][0, :9, :9]
    for request in (lambda: Store(bucket).read("status.json"), tile.to_numpy):
        faults.fail(1, kinds=[500])
        with pytest.raises(OSError, match="Internal"):
            request()
        assert faults.count == 8


def test_a_lease_whose_answer_was_lost_is_still_won(bucket, faults):
    faults.fail(0.5, seed=1, kinds=["lost"], methods=["PUT"])
    assert Store(bucket).create("lease/1.json", b"mine")
    assert faults.count > 0


def test_of_racing_writers_exactly_one_wins(bucket):
    assert count_winners(Store(f"{bucket}/out"), rounds=5) == [1] * 5


def test_a_dead_writer_elsewhere_blocks_only_until_its_lease_expires(bucket, monkeypatch):
    store = Store(bucket)
    store.write_json("lease/000000000001.json", {"machine": "pod", "host": "pod", "pid": 1})
    with pytest.raises(InputError, match="process 1 on pod"), lease.Lease(store):
        pass
    monkeypatch.setattr(lease, "EXPIRY_S", 0)
    with lease.Lease(store):
        assert store.files("lease") == ["000000000002.json"]


@pytest.mark.parametrize("method", ["plan", "run", "status", "latest"])
@pytest.mark.parametrize(
    ("suffix", "variables", "message"),
    [
        ("-typo", {}, "there is no bucket"),
        ("", {"AWS_SECRET_ACCESS_KEY": "wrongsecret"}, "refuses these keys"),
        ("", {"AWS_ACCESS_KEY_ID": "wrongkey"}, "refuses these keys"),
        ("", {"AWS_ACCESS_KEY_ID": None, "AWS_SECRET_ACCESS_KEY": None}, "no keys were found"),
        ("", {"AWS_SECRET_ACCESS_KEY": None}, "missing: AWS_SECRET_ACCESS_KEY"),
        ("", {"AWS_ENDPOINT_URL": "http://127.0.0.1:19009"}, "nothing answers at http://127"),
        ("", {"AWS_ENDPOINT_URL": "127.0.0.1:19000"}, "Invalid endpoint"),
    ],
)
def test_a_bucket_that_cannot_be_used_is_one_clear_message(
    bucket, set_aws, tmp_path_factory, method, suffix, variables, message
):
    study = tiny.write_study(tmp_path_factory.getbasetemp() / "s3", output=f"{bucket}{suffix}/out")
    set_aws(AWS_MAX_ATTEMPTS="1", **variables)
    with pytest.raises(InputError, match=message) as refusal:
        getattr(study, method)()
    assert f"{bucket}{suffix}/out" in str(refusal.value)
    assert "wrongsecret" not in str(refusal.value)
    assert "\n" not in str(refusal.value)


def test_keys_that_are_put_right_work_without_a_restart(bucket, set_aws, monkeypatch, tmp_path):
    study = tiny.write_study(tmp_path, output=bucket)
    set_aws(AWS_SECRET_ACCESS_KEY="wrongsecret")
    with pytest.raises(InputError):
        study.status()
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "testsecret123")
    assert study.status()["state"] == "not started"


PRIVATE_HEIGHT = {"height": {"source": "raster", "path": "s3://mine/height.tif"}}


def test_a_private_stores_authority_reaches_the_rasters(private_store, set_aws, tmp_path):
    study = tiny.write_study(tmp_path, layers=PRIVATE_HEIGHT)
    set_aws(AWS_ENDPOINT_URL=storage.PRIVATE, AWS_MAX_ATTEMPTS="1")
    with pytest.raises(InputError, match="AWS_CA_BUNDLE"):
        study.plan()
    set_aws(AWS_CA_BUNDLE=str(private_store))
    assert 15 < study.plan().values["median"][0] < 25


def test_the_aws_config_file_alone_serves_rasters_too(private_store, set_aws, tmp_path, caplog):
    key, secret = storage.KEYS.values()
    keys = {"Version": 1, "AccessKeyId": key, "SecretAccessKey": secret}
    (tmp_path / "keys.json").write_text(json.dumps(keys))
    (tmp_path / "config").write_text(
        f"[profile forest]\nendpoint_url = {storage.PRIVATE}\nca_bundle = {private_store}\n"
        f"credential_process = cat {tmp_path}/keys.json\n"
    )
    set_aws(
        AWS_CONFIG_FILE=str(tmp_path / "config"),
        AWS_PROFILE="forest",
        **dict.fromkeys(storage.KEYS),
    )
    caplog.set_level("DEBUG", "rasterio")
    assert 15 < tiny.write_study(tmp_path, layers=PRIVATE_HEIGHT).plan().values["median"][0] < 25
    assert secret not in caplog.text


def test_keys_that_may_not_read_a_layer_are_named_by_plan(minio, bucket, set_aws, tmp_path):
    tiny.write_study(tmp_path)
    minio.put_file(str(tmp_path / "height.tif"), f"{bucket}/height.tif")
    set_aws(**storage.keys_limited_to(f"{bucket}/out"))
    layers = {"height": {"source": "raster", "path": f"{bucket}/height.tif"}}
    with pytest.raises(InputError, match=r"layers\.height: .*lack the permission.*s3:GetObject"):
        tiny.write_study(tmp_path, output=f"{bucket}/out", layers=layers).plan()
