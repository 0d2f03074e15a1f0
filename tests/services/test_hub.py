"""A study run from a notebook on a real JupyterHub, on a cluster from a real Dask Gateway."""

from tests import tiny
from tests.services.processes import wait_for

COUNT_CLUSTERS = "import dask_gateway; len(dask_gateway.Gateway().list_clusters())"
ABANDON_A_CLUSTER = """
import subprocess, sys
subprocess.run([sys.executable, "-c", '''
import os
from ogfcloud.engine import gateway
gateway.IDLE_TIMEOUT_S = 3
with gateway.gateway_cluster(1):
    os._exit(7)
''']).returncode
"""


def test_a_kernel_runs_a_study_on_a_gateway_and_no_cluster_is_left(
    jupyterhub, bucket, plain_result
):
    study = tiny.write_study(jupyterhub.home / "tiny", output=f"{bucket}/out")
    file = jupyterhub.home / "tiny" / "study.yaml"
    shown = jupyterhub.execute(f"import ogfcloud; (study := ogfcloud.Study.from_file('{file}'))")
    assert "Study: tiny" in shown["text/html"]
    jupyterhub.execute("study.run('gateway', workers=1)")
    tiny.assert_same_results(study.latest(), plain_result)
    assert jupyterhub.execute(COUNT_CLUSTERS)["text/plain"] == "0"

    assert jupyterhub.execute(ABANDON_A_CLUSTER)["text/plain"] == "7"
    wait_for(lambda: jupyterhub.execute(COUNT_CLUSTERS)["text/plain"] == "0")
