"""What the chart renders and refuses, for the parts that need a real node to take effect."""

import json
import subprocess
from pathlib import Path

import pytest
import yaml

import ogfcloud
from tests.services.kubelet import image_settings
from tests.services.kubernetes import CHART, RELEASE
from tests.services.processes import call

STUDY = {"file": "output: s3://forest/a", "schedule": "0 3 * * *"}


def render(**values):
    text = json.dumps({"image": {"repository": "image"}} | values)
    command = ["helm", "template", RELEASE, CHART, "--namespace=forest", "--values=-"]
    return subprocess.run(command, input=text, capture_output=True, text=True)


def objects(**values):
    return {one["kind"]: one for one in yaml.safe_load_all(render(**values).stdout)}


def test_only_workers_ask_for_gpus_and_all_pods_have_limits_and_the_packages_version():
    found = objects(worker={"gpus": 1}, studies={"a": STUDY}, job={"study": "a"})
    job = found["DaskJob"]["spec"]
    pods = [job["cluster"]["spec"]["worker"], job["cluster"]["spec"]["scheduler"], job["job"]]
    containers = [pod["spec"]["containers"][0] for pod in pods]
    limits = [container["resources"]["limits"] for container in containers]
    assert [one.get("nvidia.com/gpu") for one in limits] == ["1", None, None]
    assert "--resources=GPU=1" in containers[0]["args"]
    assert all({"cpu", "memory"} <= one.keys() for one in limits)
    assert containers[0]["resources"]["requests"]["ephemeral-storage"] == "10Gi"
    assert containers[2]["resources"]["requests"]["ephemeral-storage"] == "10Gi"
    assert {container["image"] for container in containers} == {f"image:{ogfcloud.__version__}"}


@pytest.mark.parametrize(
    ("change", "replaced"),
    [
        ({"image": {"repository": "image", "tag": "next"}}, {"DaskCluster", "DaskJob"}),
        ({"worker": {"memory": "24Gi"}}, {"DaskCluster", "DaskJob"}),
        ({"driver": {"memory": "24Gi"}}, {"DaskJob"}),
        ({"worker": {"replicas": 9}}, {"DaskJob"}),
        ({"networkPolicy": {"hubNamespace": "hub"}}, set()),
    ],
)
def test_what_the_operator_would_not_change_gets_a_new_name(change, replaced):
    values = {"cluster": {"enabled": True}, "studies": {"a": STUDY}, "job": {"study": "a"}}
    old, new = (
        {kind: one["metadata"]["name"] for kind, one in objects(**values | more).items()}
        for more in ({}, change)
    )
    assert {kind for kind in old if old[kind] != new[kind]} == replaced


def test_the_image_finds_the_gpus_driver_where_gke_mounts_it():
    mount = 'mount -t tmpfs none /usr/local; mkdir -p $0; cp $1 $0/libcuda.so.1; shift; exec "$@"'
    stand_in = next(Path("/usr/lib").glob("*/libz.so.1"))
    load = ["/usr/bin/env", "python", "-c", "import ctypes; ctypes.CDLL('libcuda.so.1')"]
    inside = ["sh", "-ec", mount, "/usr/local/nvidia/lib64", stand_in, *load]
    call("unshare", "--mount", *inside, env=image_settings())


def test_the_network_policy_covers_the_releases_pods_and_admits_no_whole_namespace():
    found = objects(cluster={"enabled": True}, studies={"a": STUDY})
    policy = found["NetworkPolicy"]["spec"]
    scheduled = found["CronJob"]["spec"]["jobTemplate"]["spec"]["template"]
    for owner in (found["DaskCluster"], scheduled):
        assert owner["metadata"]["labels"] == policy["podSelector"]["matchLabels"]
    assert all(one["podSelector"]["matchLabels"] for r in policy["ingress"] for one in r["from"])


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"image": {}}, "Set image.repository"),
        ({"workers": {}}, "workers"),
        ({"worker": {"cpus": 0.5}}, "cpus"),
        ({"worker": {"memory": "16"}}, "memory"),
        ({"storage": {"endpoint": "https://ann:secret@store"}}, "endpoint"),
        ({"studies": {"My study": STUDY}}, "My study"),
        ({"studies": {"a": {"file": "output: out"}}}, "pods share no disk"),
        ({"studies": {"a": {"file": "study.yaml"}}}, "not the text of a study file"),
        ({"studies": {"a": {"file": "output: s3://a\narea: https://ann:pw@h/a"}}}, "password"),
        ({"studies": {"a": {"file": "output: s3://a\narea: https://h/a?sv=1&sig=x"}}}, "password"),
        ({"job": {"study": "b"}}, "no such study"),
        ({"cluster": {"autoscaler": {"enabled": True}}}, "cluster.enabled"),
    ],
)
def test_a_mistake_in_the_values_is_named(values, message):
    refusal = render(**values)
    assert refusal.returncode != 0
    assert message in refusal.stderr


def test_an_address_with_a_plain_query_is_accepted():
    study = {"file": "output: s3://a\narea: https://h/a.gpkg?download=1  # from ann@example.org"}
    assert render(studies={"a": study}).returncode == 0


def test_the_example_values_fit_the_chart_and_the_hubs_values():
    deploy = CHART.parents[1] / "deploy"
    values = yaml.safe_load((deploy / "values.yaml").read_text())
    user = yaml.safe_load((deploy / "jupyterhub.yaml").read_text())["singleuser"]
    assert objects(**values)["ServiceAccount"]["metadata"]["name"] == user["serviceAccountName"]
    secrets = {one["valueFrom"]["secretKeyRef"]["name"] for one in user["extraEnv"].values()}
    assert secrets == {values["storage"]["existingSecret"]}
