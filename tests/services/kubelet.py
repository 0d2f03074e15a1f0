"""A stand-in for a node, which runs each pod's container as a local process.

A pod has its own host name, processes and user, sees only the variables and volumes in its spec,
and cannot see the tests' files. It shares the network and the installed programs; images and
resource limits are ignored.
"""

import base64
import os
import re
import subprocess
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from tests.services.processes import answers, kill_family

_ACCOUNT = "run/secrets/kubernetes.io/serviceaccount"
_ENTER = """
mount -t tmpfs none /run && cp -r run/. /run && mount -t tmpfs none "$TMPDIR" && cd "$TMPDIR"
hostname "$HOSTNAME" && user=$1 && shift
exec unshare --map-user="$user" --map-group="$user" "$@"
"""


@contextmanager
def run_kubelet(plane, *, hide):
    """Run pods until the block ends. `hide` becomes each pod's empty temporary folder."""
    pods, ended = {}, threading.Event()

    def watch():
        while not ended.wait(0.25):
            _name_services(plane)
            listed = {one["metadata"]["uid"]: one for one in plane.api("GET", "pods")["items"]}
            for uid, manifest in listed.items():
                if uid not in pods:
                    pods[uid] = _Pod(plane, manifest, hide)
                pods[uid].tend(manifest)
            for uid in pods.keys() - listed.keys():
                pods.pop(uid).kill()

    thread = threading.Thread(target=watch, daemon=True)
    thread.start()
    try:
        yield pods
    finally:
        ended.set()
        thread.join()
        for pod in pods.values():
            pod.kill()


def _name_services(plane):
    hosts = Path.home() / "hosts"  # mounted as /etc/hosts
    for service in plane.api("GET", "services")["items"]:
        name = "{name}.{namespace}".format(**service["metadata"])
        line = f"127.0.0.1 {name} {name}.svc.cluster.local\n"
        if line not in hosts.read_text():
            with hosts.open("a") as file:
                file.write(line)


class _Pod:
    def __init__(self, plane, manifest, hide):
        self.name, self.namespace = manifest["metadata"]["name"], manifest["metadata"]["namespace"]
        self.folder = plane.folder / "pods" / self.namespace / self.name
        self.process = None
        self._plane, self._hide, self._spec = plane, hide, manifest["spec"]
        [self._container] = self._spec["containers"]
        self._reported = self._stop_by = None
        self._start_at = 0
        # A pod with a node is given time to stop when it is deleted.
        binding = {"metadata": {"name": self.name}, "target": {"name": "local"}}
        self._api("POST", f"pods/{self.name}/binding", binding)

    def tend(self, manifest):
        alive = self.process is not None and self.process.poll() is None
        if "deletionTimestamp" in manifest["metadata"]:
            self._stop(alive)
        elif alive:
            self._report("Running", ready=self._is_ready())
        elif self.process and self._spec["restartPolicy"] == "Never":
            self._report_end()
        elif time.monotonic() > self._start_at:
            self._start_at = time.monotonic() + 3
            self._start()

    def kill(self):
        if self.process and self.process.poll() is None:
            kill_family(self.process)

    def _stop(self, alive):
        if not alive:
            self._report_end()
            self._api("DELETE", f"pods/{self.name}", {"gracePeriodSeconds": 0})
        elif self._stop_by is None:
            self._stop_by = time.monotonic() + self._spec["terminationGracePeriodSeconds"]
            with suppress(psutil.NoSuchProcess):
                for first in psutil.Process(self.process.pid).children():
                    first.terminate()
        elif time.monotonic() > self._stop_by:
            self.kill()

    def _start(self):
        (self.folder / "run").mkdir(parents=True, exist_ok=True)
        try:
            env = self._environment()
            self._stage_volumes()
        except LookupError as missing:
            waiting = {"reason": "CreateContainerConfigError", "message": str(missing)}
            self._report("Pending", state={"waiting": waiting})
            return
        words = [*self._container["command"], *self._container.get("args", [])]
        command = [re.sub(r"\$\((\w+)\)", lambda found: env[found[1]], word) for word in words]
        apart = ["unshare", "--mount", "--uts", "--pid", "--mount-proc", "--kill-child"]
        user = str(self._spec["securityContext"]["runAsUser"])
        with (self.folder / "log").open("a") as log:
            self.process = subprocess.Popen(
                [*apart, "sh", "-ec", _ENTER, "pod", user, *command],
                cwd=self.folder,
                env=env,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    def _environment(self):
        env = {
            "PATH": os.environ["PATH"],
            "HOME": str(self._hide),
            "TMPDIR": str(self._hide),
            "HOSTNAME": self.name[:63],
            "AWS_EC2_METADATA_DISABLED": "true",
            "CPL_AWS_AUTODETECT_EC2": "NO",
            "KUBERNETES_SERVICE_HOST": "127.0.0.1",
            "KUBERNETES_SERVICE_PORT": self._plane.url.rpartition(":")[2],
        }
        for source in self._container.get("envFrom", []):
            secret = self._data("secret", source["secretRef"]["name"])
            env |= {name: base64.b64decode(value).decode() for name, value in secret.items()}
        return env | {one["name"]: one["value"] for one in self._container["env"]}

    def _stage_volumes(self):
        volumes, files = {volume["name"]: volume for volume in self._spec["volumes"]}, {}
        for mount in self._container["volumeMounts"]:
            volume = volumes[mount["name"]]
            if "configMap" in volume:
                for name, text in self._data("configmap", volume["configMap"]["name"]).items():
                    files[f"{mount['mountPath'][1:]}/{name}"] = text
            elif "projected" in volume:
                token = self._plane.token(self.namespace, self._spec["serviceAccountName"])
                files[f"{_ACCOUNT}/token"] = token
                files[f"{_ACCOUNT}/namespace"] = self.namespace
                files[f"{_ACCOUNT}/ca.crt"] = self._plane.authority.read_text()
        for name, text in files.items():
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / name).write_text(text)

    def _data(self, kind, name):
        found = self._api("GET", f"{kind}s/{name}")
        if found["kind"] == "Status":
            raise LookupError(f'{kind} "{name}" not found')
        return found.get("data", {})

    def _is_ready(self):
        probe = self._container.get("readinessProbe", {}).get("httpGet")
        if probe is None or self._reported == ("Running", True):
            return True
        ports = {port["name"]: port["containerPort"] for port in self._container["ports"]}
        return answers(f"http://127.0.0.1:{ports[probe['port']]}{probe['path']}")

    def _report_end(self):
        if self.process:
            code = self.process.returncode
            message = (self.folder / "log").read_text()[-2048:] if code else ""
            ending = {"terminated": {"exitCode": code, "message": message}}
            self._report("Failed" if code else "Succeeded", state=ending)

    def _report(self, phase, *, ready=False, state=None):
        if self._reported == (phase, ready):
            return
        self._reported = phase, ready
        conditions = [{"type": kind, "status": str(ready)} for kind in ("Ready", "ContainersReady")]
        container = {"name": self._container["name"], "ready": ready}
        containers = [container | {"state": state or {"running": {}}}]
        status = {"phase": phase, "conditions": conditions, "containerStatuses": containers}
        self._api("PATCH", f"pods/{self.name}/status", {"status": status})

    def _api(self, method, path, body=None):
        return self._plane.api(method, f"namespaces/{self.namespace}/{path}", body)
