"""The chart and `submit` on a real API server with the real Dask operator."""

import json
import subprocess
import sys

import numpy as np
import pytest

from ogfcloud import InputError, Study
from ogfcloud.engine.cluster import connect
from ogfcloud.engine.lease import current_holder
from ogfcloud.engine.store import Store
from tests import tiny
from tests.commands import scenes
from tests.services import storage
from tests.services.kubernetes import move_to_bucket
from tests.services.processes import call, wait_for


def test_installing_the_chart_gives_the_local_result(kube, minio, bucket, tmp_path, plain_result):
    study = tiny.write_study(tmp_path, output=f"{bucket}/out")
    file = move_to_bucket(tmp_path, minio, bucket)
    kube.install(studies={"tiny": {"file": file}}, job={"study": "tiny"})
    wait_for(lambda: kube.get("daskjobs"))
    assert "Old-growth:" in kube.wait_for_pod(f"{kube.get('daskjobs')[0]['metadata']['name']}-run")
    tiny.assert_same_results(study.latest(), plain_result)
    kube.wait_for_no_cluster()


def test_a_schedule_follows_a_live_catalogue(kube, stac, minio, bucket, tmp_path):
    def publish(*items):
        for item in items:
            asset = item["assets"]["height"]
            asset["href"] = f"{bucket}/scenes/{item['id']}.tif"
            minio.put_file(str(tmp_path / f"{item['id']}.tif"), asset["href"])
        stac.add_items("scenes", items)

    def run_schedule():
        kube.run_cronjob("tiny")
        kube.wait_for_no_cluster()
        return study.latest()

    stac.add_collection("scenes")
    publish(*scenes.add_year(tmp_path, 2020))
    live = scenes.SCENES | {"catalog": stac.url, "collection": "scenes"}
    scenes.write_study(tmp_path, live, output=f"{bucket}/out")
    (tmp_path / "study.yaml").write_text(file := move_to_bucket(tmp_path, minio, bucket))
    study = Study.from_file(tmp_path)
    first = study.run(progress=False)
    assert tiny.computed(study)["cube"] == 2
    kube.install(studies={"tiny": {"file": file, "schedule": "0 0 29 2 *"}})

    files = minio.find(bucket, detail=True)
    assert "Nothing new" in kube.run_cronjob("tiny")
    assert (len(kube.logs()), minio.find(bucket, detail=True)) == (1, files)

    publish(scenes.add_scene(tmp_path, "2020-07-01", columns=16))
    late = run_schedule()
    assert tiny.computed(study)["cube"] == 1
    assert not {"table", "validate", "model"} & tiny.computed(study).keys()
    change = np.abs(tiny.read_map(late, "change"))
    assert change[:, :15].max() > 0 == change[:, 16:].max()
    assert late.table("declined").empty

    publish(*scenes.add_year(tmp_path, 2021, cut=True))
    felled = run_schedule()
    assert felled.table("declined")["parcel_id"].tolist() == [scenes.CUT]
    assert [result.id for result in study.results()] == [first.id, late.id, felled.id]


def test_a_submitted_job_is_cancelled_and_then_resumed(kube, bucket, tmp_path, plain_result):
    tiny.write_study(tmp_path)
    tiny.make_parcels().to_file(tmp_path / "stands.shp")
    settings = {"output": f"{bucket}/out", "parcels": {"path": "stands.shp"}}
    kube.install()
    study = tiny.write_study(tmp_path, **settings, map={"area_replicates": 5000})
    job = study.submit()
    assert kube.get("daskclusters")[0]["spec"]["idleTimeout"] == 1800
    with pytest.raises(InputError, match="Follow it, or cancel it"):
        study.submit()
    manifests = json.dumps([kube.get(kind) for kind in ("daskjobs", "pods", "configmaps")])
    assert not [key for key in storage.KEYS.values() if key in manifests]
    wait_for(lambda: "validate" in study.status()["stages"] or job.state == "failed", seconds=300)
    assert job.state == "running"
    job.cancel()
    assert (job.state, study.status()["state"]) == ("none", "interrupted")
    assert current_holder(Store(study.config.output)) is None
    kube.wait_for_no_cluster()

    study = tiny.write_study(tmp_path, **settings)
    call("ogfcloud", "submit", tmp_path / "study.yaml", "--workers=2")
    assert kube.get("daskclusters")[0]["spec"]["worker"]["replicas"] == 2
    for file in tmp_path.glob("*.*"):
        file.unlink()
    tiny.assert_same_results(study.job().follow(), plain_result)
    assert "cube" not in tiny.computed(study)
    kube.wait_for_no_cluster()


def test_following_a_job_that_fails_gives_its_reason(kube, bucket, tmp_path):
    study = tiny.write_study(tmp_path, output=f"{bucket}/out")
    wrong = storage.KEYS | {"AWS_SECRET_ACCESS_KEY": "wrongsecret"}
    literals = [f"--from-literal={name}={value}" for name, value in wrong.items()]
    kube.kubectl("create", "secret", "generic", "wrong", *literals)
    kube.install(storage={"existingSecret": "wrong"})
    with pytest.raises(InputError, match=r"job .* failed: .* refuses these keys"):
        study.submit().follow()
    kube.wait_for_no_cluster()
    kube.install(storage={"existingSecret": "absent"})
    assert study.submit().state == "pending"


def test_a_cluster_whose_driver_is_killed_deletes_itself(kube, bucket):
    kube.install(idleTimeoutSeconds=5)
    code = f"""
import os
from ogfcloud.engine import kubernetes, store
with kubernetes.kubernetes_cluster(1, store.Store("{bucket}")):
    os._exit(7)
"""
    assert subprocess.run([sys.executable, "-c", code]).returncode == 7
    assert kube.get("daskclusters")
    kube.wait_for_no_cluster()


def test_a_standing_cluster_grows_from_nothing_and_sees_no_local_file(kube, bucket, tmp_path):
    autoscaler = {"enabled": True, "minimum": 0, "maximum": 1}
    kube.install(cluster={"enabled": True, "autoscaler": autoscaler}, worker={"cpus": 3})
    wait_for(lambda: kube.get("daskworkergroups"))
    wait_for(lambda: kube.get("daskworkergroups")[0]["spec"]["worker"]["replicas"] == 0)
    wait_for(lambda: [pod.name for pod in kube.pods() if "-worker-" in pod.name] == [])
    address = f"tcp://ogfcloud-scheduler.{kube.name}:8786"
    with connect(address, None, Store(bucket)) as client:
        assert list(client.nthreads().values()) == [3]
        with pytest.raises(InputError, match="sees other files there"):
            tiny.write_study(tmp_path).run(client, progress=False)
    kube.helm("uninstall", "ogfcloud")
    kube.wait_for_no_cluster()


def test_the_service_account_has_only_the_rights_that_it_needs(kube, bucket, tmp_path, monkeypatch):
    kube.install()
    for right in ("get secrets", "create pods", "list configmaps", "get pods --all-namespaces"):
        asked = subprocess.run(["kubectl", "auth", "can-i", *right.split()], capture_output=True)
        assert asked.stdout == b"no\n"
    study = tiny.write_study(tmp_path, output=bucket)
    with pytest.raises(InputError, match="has no job"):
        study.job().cancel()
    monkeypatch.setenv("OGFCLOUD_RELEASE", "default/ogfcloud")
    with pytest.raises(InputError, match=r"refused: .* Check OGFCLOUD_RELEASE"):
        study.submit()
