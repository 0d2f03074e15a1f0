"""A real JupyterHub and Dask Gateway, with a user's server and kernel."""

import json
import secrets
import sys
from contextlib import closing, contextmanager
from pathlib import Path

import requests
import websocket

from tests.services import storage
from tests.services.processes import answers, running, wait_for

HUB = "http://127.0.0.1:18000"
_HUB_INSIDE = "http://127.0.0.1:18081"
_GATEWAY = "127.0.0.1:18010"
_ACCESS = "access:services!service=dask-gateway"
_AWS = storage.KEYS | {
    "AWS_ENDPOINT_URL": storage.MINIO,
    "AWS_EC2_METADATA_DISABLED": "true",
    "CPL_AWS_AUTODETECT_EC2": "NO",
}


class Hub:
    """The server of the user `ann`, whose files are in `home`."""

    def __init__(self, home, token):
        self.home = home
        self._headers = {"Authorization": f"token {token}"}
        self._kernel = None

    def start(self):
        self.api("POST", "hub/api/users/ann")
        self.api("POST", "hub/api/users/ann/server")
        wait_for(lambda: self.api("GET", "hub/api/users/ann").json()["server"])
        self._kernel = self.api("POST", "user/ann/api/kernels", json={"name": "ogf"}).json()["id"]

    def api(self, method, path, **options):
        reply = requests.request(method, f"{HUB}/{path}", headers=self._headers, **options)
        assert reply.ok, reply.text
        return reply

    def execute(self, code):
        """Run a cell that must succeed, and return its value by MIME type."""
        address = f"ws{HUB.removeprefix('http')}/user/ann/api/kernels/{self._kernel}/channels"
        header = {"msg_id": secrets.token_hex(8), "msg_type": "execute_request", "version": "5.3"}
        request = {"header": header, "parent_header": {}, "metadata": {}, "channel": "shell"}
        value = {}
        with closing(websocket.create_connection(address, 300, header=self._headers)) as channel:
            channel.send(json.dumps(request | {"content": {"code": code, "silent": False}}))
            while True:
                message = json.loads(channel.recv())
                if message["parent_header"].get("msg_id") != header["msg_id"]:
                    continue
                content = message["content"]
                assert message["msg_type"] != "error", "\n".join(content["traceback"])
                value = content["data"] if message["msg_type"] == "execute_result" else value
                if content.get("execution_state") == "idle":
                    return value


@contextmanager
def run_hub(folder):
    admin, gateway = secrets.token_hex(16), secrets.token_hex(16)
    home = folder / "homes" / "ann"
    kernel = {"argv": [sys.executable, "-m", "ipykernel", "-f", "{connection_file}"]}
    _write(home / ".local/share/jupyter/kernels/ogf/kernel.json", kernel | {"display_name": "ogf"})
    _write(folder / "hub.json", _hub_settings(home.parent, admin, gateway))
    _write(folder / "gateway.json", _gateway_settings(folder, home, gateway))
    with (
        running(["jupyterhub", "-f", "hub.json"], folder, name="hub"),
        running(["dask-gateway-server", "-f", "gateway.json"], folder, name="gateway"),
    ):
        wait_for(lambda: answers(f"{HUB}/services/dask-gateway/api/health"))
        hub = Hub(home, admin)
        hub.start()
        yield hub


def _write(file, settings):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(json.dumps(settings))


def _hub_settings(homes, admin, gateway):
    scopes = ["admin:users", "admin:servers", "access:servers"]
    return {
        "JupyterHub": {
            "bind_url": HUB,
            "hub_bind_url": _HUB_INSIDE,
            "authenticator_class": "null",
            "spawner_class": "simple",
            "services": [
                {"name": "tests", "api_token": admin},
                {"name": "dask-gateway", "api_token": gateway, "url": f"http://{_GATEWAY}"},
            ],
            "load_roles": [
                {"name": "tests", "services": ["tests"], "scopes": scopes},
                {"name": "user", "scopes": ["self", _ACCESS]},
                {
                    "name": "server",
                    "scopes": ["users:activity!user", "access:servers!server", _ACCESS],
                },
            ],
        },
        "Authenticator": {"allow_all": True},
        "ConfigurableHTTPProxy": {"api_url": "http://127.0.0.1:18001"},
        "SimpleLocalProcessSpawner": {"home_dir_template": f"{homes}/{{username}}"},
        "Spawner": {
            "ip": "127.0.0.1",
            "args": ["--allow-root"],
            "http_timeout": 120,
            "env_keep": ["PATH", "LANG"],
            "environment": _AWS
            | {
                "JUPYTERHUB_SINGLEUSER_APP": "jupyter_server",
                "DASK_GATEWAY__ADDRESS": f"{HUB}/services/dask-gateway",
                "DASK_GATEWAY__PROXY_ADDRESS": f"gateway://{_GATEWAY}",
                "DASK_GATEWAY__AUTH__TYPE": "jupyterhub",
            },
        },
    }


def _gateway_settings(folder, home, token):
    dask = str(Path(sys.executable).with_name("dask"))
    without_home = ["unshare", "--mount", "sh", "-ec", 'mount -t tmpfs none "$0"; exec "$@"']
    return {
        "DaskGateway": {
            "address": "127.0.0.1:18011",
            "backend_class": "dask_gateway_server.backends.local.UnsafeLocalBackend",
            "authenticator_class": "dask_gateway_server.auth.JupyterHubAuthenticator",
        },
        "Proxy": {"address": _GATEWAY, "prefix": "/services/dask-gateway"},
        "LocalBackend": {"clusters_directory": str(folder / "clusters")},
        "ClusterConfig": {
            "scheduler_cmd": [dask, "scheduler"],
            "worker_cmd": [*without_home, str(home), dask, "worker", "--no-nanny"],
            "worker_cores": 2,
            "environment": _AWS | {"DASK_DISTRIBUTED__WORKER__PROFILE__ENABLED": "False"},
        },
        "JupyterHubAuthenticator": {
            "jupyterhub_api_token": token,
            "jupyterhub_api_url": f"{_HUB_INSIDE}/hub/api",
            "jupyterhub_service_name": "dask-gateway",
        },
    }
