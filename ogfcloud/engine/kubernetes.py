"""Clusters and jobs on Kubernetes, copied from the template that the Helm chart installs."""

import json
import logging
import os
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import yaml
from distributed import Client

from ogfcloud.engine.extras import import_extra
from ogfcloud.engine.store import Store
from ogfcloud.errors import InputError
from ogfcloud.io.files import is_local

Manifest = dict[str, Any]

OPERATOR_WAIT_S = 60
POD_WAIT_S = 600

_DASK = "kubernetes.dask.org/v1"
_DASK_KINDS = ("DaskCluster", "DaskJob", "DaskWorkerGroup")
_JOB_ATTEMPTS = "kopf.zalando.org/daskjob_create_components"
_OWN_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")
_log = logging.getLogger(__name__)


class Release:
    """The installed chart that OGFCLOUD_RELEASE names as NAME or NAMESPACE/NAME."""

    def __init__(self) -> None:
        self._kr8s = import_extra("kr8s", "kubernetes")
        objects = self._kr8s.objects
        self._kinds = {kind: objects.new_class(kind, _DASK) for kind in _DASK_KINDS}
        self._kinds["ConfigMap"] = objects.ConfigMap
        namespace, _, self.name = (os.getenv("OGFCLOUD_RELEASE") or "ogfcloud").rpartition("/")
        with self._explained():
            self._api = self._kr8s.api(kubeconfig=os.getenv("KUBECONFIG"))
        if not namespace and not self._api.auth.active_context:  # in a pod, where kr8s cannot tell
            namespace = _OWN_NAMESPACE.read_text()
        self.namespace: str = namespace or self._api.namespace

    def job_template(self, name: str, workers: int | None) -> Manifest:
        """The chart's DaskJob under a new name."""
        if (found := self.get("ConfigMap", f"{self.name}-template")) is None:
            raise InputError(
                f"The namespace {self.namespace} has no Helm release {self.name!r} of ogfcloud. "
                "Install helm/ogfcloud, or set OGFCLOUD_RELEASE to NAMESPACE/NAME."
            )
        job = yaml.safe_load(found["data"]["job.yaml"])
        job["metadata"]["name"] = name
        cluster = job["spec"]["cluster"]["spec"]
        cluster["scheduler"]["service"]["selector"]["dask.org/cluster-name"] = name
        cluster["worker"]["replicas"] = workers or cluster["worker"]["replicas"]
        return job

    def get(self, kind: str, name: str) -> Manifest | None:
        """An object, or None if there is none."""
        with self._explained(), suppress(self._kr8s.NotFoundError):
            (found := self._object(kind, name)).refresh()
            return found.to_dict()
        return None

    def create(self, manifest: Manifest) -> None:
        """Create an object."""
        with self._explained():
            self._object(manifest["kind"], manifest).create()

    def patch(self, kind: str, name: str, changes: Manifest) -> None:
        """Merge changes into an object, if it is there."""
        with self._explained(), suppress(self._kr8s.NotFoundError):
            self._object(kind, name).patch(changes)

    def delete(self, kind: str, name: str) -> None:
        """Start deleting an object, if it is there. It disappears once its pods have."""
        with self._explained(), suppress(self._kr8s.NotFoundError):
            self._object(kind, name).delete(propagation_policy="Foreground")

    def parts(self, kind: str, cluster: str, component: str) -> list[Manifest]:
        """The "pods" or "deployments" of a cluster's "scheduler", "worker" or "job-runner"."""
        labels = {"dask.org/cluster-name": cluster, "dask.org/component": component}
        with self._explained():
            found = self._api.get(kind, namespace=self.namespace, label_selector=labels)
            return [one.to_dict() for one in found]

    def holdup(self, cluster: str) -> str | None:
        """Why a cluster has no scheduler or no worker: empty if nothing says, None if it has."""
        for component in ("scheduler", "worker"):
            pods = self.parts("pods", cluster, component)
            if not any(map(_is_ready, pods)):
                # A pod that a quota or a policy forbids is never made, and only its owner says so.
                reasons = map(obstacle, pods or self.parts("deployments", cluster, component))
                reason = next(filter(None, reasons), "")
                return reason and f"no {component} has started: {reason}"
        return None

    def wait_for_pods(self, cluster: str) -> None:
        """Wait for a scheduler and a worker. An obstacle is told at once, but may yet pass."""
        reasons = [""]

        def started() -> bool:
            if (reason := self.holdup(cluster)) and reason not in reasons:
                _log.warning("So far %s. Waiting up to %d s.", reason, POD_WAIT_S)
                reasons.append(reason)
            return reason is None

        if not wait_until(started, POD_WAIT_S):
            raise InputError(
                f"After {POD_WAIT_S} s, {reasons[-1] or 'the cluster has not started'}. Check the "
                "chart's image, and that its `cpus` and `memory` fit your nodes."
            )

    def wait_for_operator(self, cluster: str) -> None:
        """Wait until a new cluster owns its workers. Deleted sooner, it would leave them behind."""

        def taken_up() -> bool:
            if (job := self.get("DaskJob", cluster)) and (reason := job_obstacle(job)):
                _log.warning("The job is waiting, as %s", reason)
                return True
            workers = self.get("DaskWorkerGroup", f"{cluster}-default")
            return workers is not None and "ownerReferences" in workers["metadata"]

        if not wait_until(taken_up, OPERATOR_WAIT_S):
            raise InputError(
                f"The Dask operator has not answered in {OPERATOR_WAIT_S} s. "
                f"Check that it is running, and that it watches the namespace {self.namespace}."
            )

    def _object(self, kind: str, what: Manifest | str) -> Any:
        return self._kinds[kind](what, namespace=self.namespace, api=self._api)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        unreachable = (import_extra("httpx", "kubernetes").HTTPError, self._kr8s.APITimeoutError)
        try:
            yield
        except self._kr8s.ServerError as error:
            raise InputError(
                f"Kubernetes refused: {error}. Check OGFCLOUD_RELEASE, that the Dask operator is "
                f"installed, and that you have the rights of the chart's role {self.name!r}."
            ) from None
        except (*unreachable, OSError, ValueError) as error:
            raise InputError(
                f"Cannot reach Kubernetes: {error}. Check KUBECONFIG, or run this in a pod that "
                "has the chart's service account."
            ) from None


@contextmanager
def kubernetes_cluster(workers: int | None, store: Store) -> Iterator[Client]:
    """Start a cluster that ends with the block, or by its idle timeout if this process is lost."""
    require_shared(store)
    operator = import_extra("dask_kubernetes.operator", "kubernetes")
    release = Release()
    name = f"{release.name}-run-{uuid.uuid4().hex[:8]}"
    job = release.job_template(name, workers)
    manifest = job | {"kind": "DaskCluster", "spec": job["spec"]["cluster"]["spec"]}
    release.create(manifest)
    try:
        # KubeCluster could do this much too, but would wait for ever on a pod that cannot start.
        release.wait_for_operator(name)
        release.wait_for_pods(name)
        with (
            operator.KubeCluster.from_name(name, namespace=release.namespace, quiet=True) as found,
            Client(found.scheduler_address, set_as_default=False) as client,
        ):
            yield client
    finally:
        release.delete("DaskCluster", name)


def require_shared(store: Store) -> None:
    """Refuse an output that pods cannot see."""
    if is_local(store.root):
        raise InputError(f"Pods cannot see {store.root}. Set `output` to s3://bucket/prefix.")


def obstacle(pod: Manifest) -> str:
    """What Kubernetes says of a pod or deployment that cannot start or has failed, if anything."""
    status = pod.get("status", {})
    states = [
        state
        for container in status.get("containerStatuses", [])
        for when in ("lastState", "state")  # a pod that keeps crashing says why only in the first
        for state in container.get(when, {}).values()
    ]
    unmet = [
        one
        for one in status.get("conditions", [])
        if (one["type"], one["status"]) in [("PodScheduled", "False"), ("ReplicaFailure", "True")]
    ]
    for part in (status, *states, *unmet):
        lines = part.get("message", "").strip().splitlines()
        if part.get("reason") == "OOMKilled":
            return "it ran out of memory, so raise its `memory` in the chart"
        if lines:
            return lines[-1].removeprefix("Error: ").partition(" preemption: ")[0].rstrip(".")
    return ""


def job_obstacle(job: Manifest) -> str:
    """Why the operator has failed to make a job's pod, such as a quota, if it has."""
    for key, text in job["metadata"].get("annotations", {}).items():
        if key.startswith(_JOB_ATTEMPTS) and (message := json.loads(text).get("message")):
            return f"the operator could not make its pod, and tries each minute: {message}"
    return ""


def wait_until(condition: Callable[[], object], seconds: float) -> bool:
    """Whether a condition came true in time."""
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.5)
    return True


def _is_ready(pod: Manifest) -> bool:
    conditions = pod["status"].get("conditions", [])
    return any((one["type"], one["status"]) == ("Ready", "True") for one in conditions)
