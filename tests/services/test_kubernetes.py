"""The chart and `submit` on a real API server with the real Dask operator."""

import json
import subprocess
import sys
from unittest import mock

import numpy as np
import pytest

import ogfcloud
from ogfcloud import InputError, Study
from ogfcloud.core import run
from ogfcloud.engine import kubernetes
from ogfcloud.engine.cluster import connect
from ogfcloud.engine.lease import current_holder
from ogfcloud.engine.store import Store
from tests import tiny
from tests.alerts import forest
from tests.commands import scenes
from tests.servers import serve
from tests.services import storage
from tests.services.kubernetes import move_to_bucket
from tests.services.processes import answers, call, wait_for

INSIDE = """[
    (os := __import__("os")).getuid(),
    [*map(os.access, ["/var/tmp", ".", __import__("sys").prefix, "/tmp"], [os.W_OK] * 4)],
    __import__("ogfcloud").__file__,
]"""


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
    assert change[:, :15].max() > 0 == change[:, 19:].max()  # context reaches 3 cells
    assert late.table("declined").empty

    publish(*scenes.add_year(tmp_path, 2021, cut=True))
    felled = run_schedule()
    assert felled.table("declined")["parcel_id"].tolist() == [scenes.CUT]
    assert [result.id for result in study.results()] == [first.id, late.id, felled.id]


def test_a_schedule_finds_a_cut_in_one_scene_and_confirms_it_with_the_next(
    kube, stac, minio, bucket, tmp_path
):
    def publish(days, **options):
        items = [forest.write_scene(tmp_path, day, **options) for day in days]
        for item in items:
            for name, asset in item["assets"].items():
                file, asset["href"] = asset["href"], f"{bucket}/scenes/{item['id']}/{name}.tif"
                minio.put_file(file, asset["href"])
        stac.add_items("watched", items)

    stac.add_collection("watched")
    publish(forest.BASELINE)
    live = forest.S2 | {"catalog": stac.url, "collection": "watched"}
    study = forest.write_study(tmp_path, layers={"s2": live}, output=f"{bucket}/out")
    assert study.watch(progress=False).patches.empty
    file = move_to_bucket(tmp_path, minio, bucket)
    kube.install(studies={"tiny": {"file": file, "schedule": "0 0 29 2 *"}})
    for day, news in [("2021-07-01", "Provisional"), ("2021-07-06", "Confirmed")]:
        publish([day], cuts=[np.s_[2:6, 60:68]])
        assert f"{news} losses: 1, of 8.00 ha" in kube.run_cronjob("tiny")
        assert tiny.computed(study)["watch"] == 6  # for each of two tiles: read, count and judge
        kube.wait_for_no_cluster()
    assert study.alerts().patches["confirmed"].astype(str).tolist() == ["2021-07-06"]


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


def test_workers_trust_a_private_store_and_must_reach_each_source_first(
    kube, private_store, set_aws, tmp_path
):
    kube.kubectl("create", "configmap", "authority", f"--from-file=ca.crt={private_store}")
    store = {"endpoint": storage.PRIVATE, "caConfigMap": "authority"}
    kube.install(cluster={"enabled": True}, storage=store)
    set_aws(AWS_ENDPOINT_URL=storage.PRIVATE, AWS_CA_BUNDLE=str(private_store))
    address = f"tcp://ogfcloud-scheduler.{kube.name}:8786"
    layers = {"height": {"source": "raster", "path": "s3://mine/height.tif"}}
    study = tiny.write_study(tmp_path, output="s3://mine/out", layers=layers)
    wait_for(lambda: answers("http://127.0.0.1:8787/health"))
    cube = study.cube(address, progress=False)
    assert np.array_equal(cube["height"][0], tiny.make_height()[1:-1, 1:-1])

    with serve(tmp_path) as server:
        layers = {"far": {"source": "raster", "path": f"{server.url}/noise.tif"}}
        study = tiny.write_study(tmp_path, output="s3://mine/far", layers=layers)
        check = run.check_workers_read

        def check_behind_a_firewall(*arguments):
            server.fail("noise", 404)
            check(*arguments)

        with (
            mock.patch.object(run, "check_workers_read", check_behind_a_firewall),
            pytest.raises(InputError, match=r"Worker .* cannot read layers\.far\. .*404"),
        ):
            study.run(address, progress=False)
    assert tiny.computed(study) == {}


def test_pods_that_cannot_start_give_their_own_reason_at_once(
    kube, control_plane, bucket, tmp_path, monkeypatch, caplog
):
    kube.install(worker={"cpus": 4, "memory": "16Gi"}, driver={"nodeSelector": {"pool": "none"}})
    job, release = tiny.write_study(tmp_path, output=bucket).submit(), kubernetes.Release()
    wait_for(lambda: "no worker" in (release.holdup(job.name) or ""))
    monkeypatch.setattr(kubernetes, "POD_WAIT_S", 1)
    with pytest.raises(InputError, match=r"no worker has started: .*Insufficient cpu.*fit your"):
        release.wait_for_pods(job.name)
    assert "So far no worker has started: 0/8 nodes are available" in caplog.text

    kube.kubectl("delete", "serviceaccount", "ogfcloud")
    monkeypatch.setenv("KUBECONFIG", control_plane.admin)
    monkeypatch.setenv("OGFCLOUD_RELEASE", f"{kube.name}/ogfcloud")
    kube.kubectl("delete", "pods", "--selector=dask.org/component=worker")
    wait_for(lambda: "is forbidden" in (kubernetes.Release().holdup(job.name) or ""))

    older = kube.get("daskclusters")[0] | {"metadata": {"name": "ogfcloud"}}
    (tmp_path / "older.json").write_text(json.dumps(older))
    kube.kubectl("create", f"--filename={tmp_path}/older.json")
    with pytest.raises(AssertionError, match="First run: kubectl delete daskcluster ogfcloud"):
        kube.install(cluster={"enabled": True})


def test_a_laptop_reaches_its_cluster_which_ends_if_the_laptop_is_lost(kube, bucket):
    kube.install(idleTimeoutSeconds=10)
    code = f"""
import os
from dask_kubernetes.operator import networking
from ogfcloud.engine import kubernetes, store
async def unknown_name(**_): return False
networking._is_service_available = unknown_name
with kubernetes.kubernetes_cluster(1, store.Store("{bucket}")) as client:
    assert "localhost" in client.scheduler.address
    os._exit(client.submit(int, "7").result())
"""
    assert subprocess.run([sys.executable, "-P", "-c", code], timeout=180).returncode == 7
    assert kube.get("daskclusters")
    kube.wait_for_no_cluster()


def test_a_standing_cluster_grows_from_nothing_and_follows_an_upgrade(kube, bucket, tmp_path):
    autoscaler = {"enabled": True, "minimum": 0, "maximum": 1}
    kube.install(cluster={"enabled": True, "autoscaler": autoscaler}, worker={"cpus": 2})
    wait_for(lambda: kube.get("daskworkergroups"))
    wait_for(lambda: kube.get("daskworkergroups")[0]["spec"]["worker"]["replicas"] == 0)
    wait_for(lambda: [pod.name for pod in kube.pods() if "-worker-" in pod.name] == [])
    address = f"tcp://ogfcloud-scheduler.{kube.name}:8786"
    with connect(address, None, Store(bucket)) as client:
        assert list(client.nthreads().values()) == [2]
        [inside] = client.run(eval, INSIDE).values()
        assert inside == [1000, [False, False, False, True], ogfcloud.__file__]
        with pytest.raises(InputError, match="sees other files there"):
            tiny.write_study(tmp_path).run(client, progress=False)

    [before] = kube.get("daskclusters")
    kube.install(cluster={"enabled": True}, worker={"cpus": 1})
    wait_for(lambda: not [one for one in kube.pods() if before["metadata"]["name"] in one.name])
    with connect(address, None, Store(bucket)) as client:
        assert list(client.nthreads().values()) == [1]
    service = json.loads(kube.kubectl("get", "service/ogfcloud-scheduler", "--output=json"))
    selector = ",".join(map("=".join, service["spec"]["selector"].items()))
    assert kube.kubectl("get", "pods", f"--selector={selector}", "--output=name").count("pod/") == 1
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
