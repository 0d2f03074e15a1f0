"""A STAC API: stac-fastapi on pgstac."""

import subprocess
from contextlib import contextmanager

import pystac
import requests

from tests.services.processes import answers, call, running

STAC = "http://127.0.0.1:18082"
_DATABASE = {
    "PGHOST": "127.0.0.1",
    "PGPORT": "15432",
    "PGUSER": "postgres",
    "PGPASSWORD": "unused",
    "PGDATABASE": "postgres",
}
# PostgreSQL refuses to run as root. It sees another user here, and keeps the caller's files.
_AS_NOBODY = ["unshare", "--map-user=65534", "--map-group=65534"]


class Stac:
    """Edits the live catalogue at `url`. Takes dictionaries or pystac objects."""

    url = STAC

    def add_collection(self, name, **fields):
        """Add a collection that covers all space and time, with any more `fields`."""
        extent = {
            "spatial": {"bbox": [[-180, -90, 180, 90]]},
            "temporal": {"interval": [["2000-01-01T00:00:00Z", None]]},
        }
        basics = {"type": "Collection", "stac_version": "1.1.0", "id": name, "links": []}
        about = {"description": "Simulated", "license": "other", "extent": extent}
        self._send("POST", "collections", basics | about | fields)

    def add_items(self, collection, items):
        """Add items, or replace those with the same ids."""
        plain = [
            item.to_dict(include_self_link=False) if isinstance(item, pystac.Item) else item
            for item in items
        ]
        by_id = {item["id"]: item | {"collection": collection, "links": []} for item in plain}
        order = {"items": by_id, "method": "upsert"}
        self._send("POST", f"collections/{collection}/bulk_items", order)

    def remove_item(self, collection, name):
        self._send("DELETE", f"collections/{collection}/items/{name}")

    def clear(self):
        for collection in self._send("GET", "collections?limit=1000").json()["collections"]:
            self._send("DELETE", f"collections/{collection['id']}")

    def _send(self, method, path, body=None):
        reply = requests.request(method, f"{self.url}/{path}", json=body, timeout=60)
        assert reply.ok, reply.text
        return reply


@contextmanager
def run_stac(folder):
    call(*_AS_NOBODY, "initdb", "-D", folder / "data", "-Upostgres", "-Atrust", "-EUTF8", "-N")
    postgres = [*_AS_NOBODY, "postgres", "-D", "data", "-h", "127.0.0.1", "-k", "", "-F"]
    api = ["uvicorn", "stac_fastapi.pgstac.app:create_app", "--factory", "--port=18082"]
    env = _DATABASE | {"ENABLE_TRANSACTIONS_EXTENSIONS": "true"}
    with running(postgres, folder, env=env, ready=_accepts_connections, name="postgres"):
        call("env", *(f"{name}={value}" for name, value in env.items()), "pypgstac", "migrate")
        with running(api, folder, env=env, ready=lambda: answers(STAC), name="api"):
            yield Stac()


def _accepts_connections():
    address = ["-h", _DATABASE["PGHOST"], "-p", _DATABASE["PGPORT"]]
    return subprocess.run(["pg_isready", "-q", "-Upostgres", *address]).returncode == 0
