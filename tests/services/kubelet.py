"""A stand-in for some nodes, which runs each pod's container as a local process.

A pod has its own host name, processes and user. It sees the variables of deploy/Dockerfile and of
its spec, and can write only to its volumes. This Python's environment stands for the image's, and
`make test-services` builds that as the Dockerfile does. Pods share the network, and the kernels
that Numba has compiled; resource limits are not enforced.
"""

import asyncio
import base64
import os
import re
import ssl
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
from aiohttp import web

from tests.services.processes import answers, kill_family

_ROOT = Path(__file__).parents[2]
_ACCOUNT = "run/secrets/kubernetes.io/serviceaccount"
_PORT = 10250
# What Kubernetes and a provider's own pods leave of 4 CPUs, 16 GB and a disk of 20 GB.
_NODE = {"cpu": "3400m", "memory": "12Gi", "ephemeral-storage": "17Gi", "pods": "20"}
_NODES = 8
# The checkout holds the programs, and may lie under a folder that is replaced.
_ENTER = """
checkout=$1 kernels=$2 volumes=$3 home=$4 user=$5 && shift 5
hostname "$HOSTNAME" && mount -t tmpfs none /run && cp -r run/. /run
mkdir /run/checkout /run/kernels && mount --bind "$checkout" /run/checkout
mount --bind "$kernels" /run/kernels
for folder in /home /tmp $volumes; do mount -t tmpfs none "$folder"; done
mkdir -p "$home" "$checkout" && mount --bind /run/checkout "$checkout" && cd "$home"
findmnt --list --noheadings --output TARGET | grep -vE '^/(dev|proc|sys)(/|$)' | sort -u |
    while read -r target; do mount -o remount,bind,ro "$target" 2>/dev/null || true; done
for folder in $volumes; do mount -o remount,bind,rw "$folder"; done
mkdir "$NUMBA_CACHE_DIR" && mount --bind /run/kernels "$NUMBA_CACHE_DIR"
mount -o remount,bind,rw "$NUMBA_CACHE_DIR"
exec unshare --map-user="$user" --map-group="$user" "$@"
"""


def image_settings():
    """The variables and the working folder of the Dockerfile's last stage."""
    stage = (_ROOT / "deploy/Dockerfile").read_text().replace("\\\n", "").rpartition("FROM ")[2]
    pairs = " ".join(re.findall(r"^ENV (.*)", stage, re.MULTILINE))
    pairs = pairs.replace("/opt/ogfcloud", sys.prefix).replace("$PATH", "/usr/sbin:/usr/bin:/bin")
    home = re.search(r"^WORKDIR (.*)", stage, re.MULTILINE)[1]
    return dict(pair.split("=") for pair in pairs.split()) | {"HOME": home, "LANG": "C.UTF-8"}


@contextmanager
def run_kubelet(plane):
    """Run the pods that the scheduler places, until the block ends."""
    pods, ended = {}, threading.Event()
    _register_nodes(plane)
    threading.Thread(target=_forward_ports, args=[plane], daemon=True).start()

    def watch():
        while not ended.wait(0.25):
            _name_services(plane)
            placed = plane.api("GET", "pods?fieldSelector=spec.nodeName!=")["items"]
            listed = {one["metadata"]["uid"]: one for one in placed}
            for uid, manifest in listed.items():
                if uid not in pods:
                    pods[uid] = _Pod(plane, manifest)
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


def _register_nodes(plane):
    status = {
        "allocatable": _NODE,
        "capacity": _NODE,
        "addresses": [{"type": "InternalIP", "address": "127.0.0.1"}],
        "daemonEndpoints": {"kubeletEndpoint": {"Port": _PORT}},
    }
    for name in (f"node-{number}" for number in range(_NODES)):
        plane.api("POST", "nodes", {"metadata": {"name": name}, "status": status})
        plane.api("PATCH", f"nodes/{name}", {"spec": {"taints": None}})  # new nodes are not ready


def _forward_ports(plane):
    """Serve the API server's requests to reach a pod's port, on a channel of a websocket."""

    async def forward(request):
        socket, port = web.WebSocketResponse(max_msg_size=0), int(request.query["port"])
        await socket.prepare(request)
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        for channel in (b"\0", b"\1"):
            await socket.send_bytes(channel + port.to_bytes(2, "little"))

        async def answer():
            while data := await reader.read(2**15):
                await socket.send_bytes(b"\0" + data)

        answering = asyncio.create_task(answer())
        async for message in socket:
            writer.write(message.data[1:])
        answering.cancel()
        writer.close()
        return socket

    app, tls = web.Application(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    app.router.add_get("/portForward/{pod:.*}", forward)
    tls.load_cert_chain(plane.authority, plane.authority.with_suffix(".key"))
    web.run_app(
        app, host="127.0.0.1", port=_PORT, ssl_context=tls, handle_signals=False, print=None
    )


def _name_services(plane):
    hosts = Path.home() / "hosts"  # mounted as /etc/hosts
    for service in plane.api("GET", "services")["items"]:
        name = "{name}.{namespace}".format(**service["metadata"])
        line = f"127.0.0.1 {name} {name}.svc.cluster.local\n"
        if line not in hosts.read_text():
            with hosts.open("a") as file:
                file.write(line)


class _Pod:
    def __init__(self, plane, manifest):
        self.name, self.namespace = manifest["metadata"]["name"], manifest["metadata"]["namespace"]
        self.folder = plane.folder / "pods" / self.namespace / self.name
        self.process = None
        self._plane, self._spec = plane, manifest["spec"]
        [self._container] = self._spec["containers"]
        self._reported = self._stop_by = None
        self._start_at = 0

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
        kernels = Path(os.getenv("NUMBA_CACHE_DIR") or self._plane.folder / "numba")
        kernels.mkdir(exist_ok=True)
        empty = {volume["name"] for volume in self._spec["volumes"] if "emptyDir" in volume}
        writable = [
            one["mountPath"] for one in self._container["volumeMounts"] if one["name"] in empty
        ]
        inside = [_ROOT, kernels, " ".join(writable), env["HOME"], user]
        with (self.folder / "log").open("a") as log:
            self.process = subprocess.Popen(
                [*apart, "sh", "-ec", _ENTER, "pod", *inside, *command],
                cwd=self.folder,
                env=env,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    def _environment(self):
        env = image_settings() | {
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
