"""The demo with its output on S3, 30 ms away, beside that on disk; and how soon commands answer.

Run ``python -m benchmarks.distance [--quick]``. Every command is a new process.
"""

import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

import yaml

from benchmarks.proxy import Proxy, remote
from benchmarks.timing import at_most
from benchmarks.whole import command_s
from ogfcloud import Study
from ogfcloud.demo.folder import write_demo
from tests import tiny
from tests.servers import serve

BUCKET = "s3://bucket"


@contextmanager
def distant_bucket() -> Iterator[Proxy]:
    """An S3 server on loopback behind the proxy, which this process and its children then use."""
    with (
        tempfile.TemporaryDirectory() as folder,
        serve(folder) as server,
        remote(server.url) as far,
    ):
        others = {name: value for name, value in os.environ.items() if not name.startswith("AWS_")}
        ours = {
            "AWS_ENDPOINT_URL": far.url,
            "AWS_ACCESS_KEY_ID": "testkey",
            "AWS_SECRET_ACCESS_KEY": "testsecret123",
            "AWS_EC2_METADATA_DISABLED": "true",
        }
        with patch.dict(os.environ, others | ours, clear=True):
            yield far


def with_output(study: Path, output: str) -> Path:
    file = study.with_name(f"{Path(output).name}.yaml")
    settings = yaml.safe_load(study.read_text()) | {"output": output}
    file.write_text(yaml.safe_dump(settings, sort_keys=False))
    return file


def compare(study: Path) -> None:
    near, far = with_output(study, "near"), with_output(study, f"{BUCKET}/far")
    with distant_bucket() as proxy:
        far_s, near_s = command_s("run", far), command_s("run", near)
        print(f"The demo: {near_s:.1f} s on disk; {far_s:.1f} s remote, in {proxy.traffic()}")
        at_most("The demo, remote over on disk", far_s / near_s, 1.5, "x")
        command_s("run", far)
        at_most("Its rerun, remote", proxy.traffic().requests, 200, " requests")
        distant = Study.from_file(far)
        distant.run(until="region", progress=False)
        at_most("The same, going over every stage", proxy.traffic().requests, 200, " requests")
        for name in ("status", "latest", "plan", "update"):
            getattr(distant, name)()
            print(f"{name}: {proxy.traffic()}")
        distant.prune(1, cache=True)
        print(f"prune, with the cache: {proxy.traffic()}")
        tiny.assert_same_results(distant.latest(), Study.from_file(near).latest())
    at_most("status, on disk", min(command_s("status", near) for _ in range(2)), 1, " s")
    at_most("run with nothing to compute, on disk", command_s("run", near), 4, " s")


def main(quick: bool) -> None:
    with tempfile.TemporaryDirectory() as name:
        tiny.write_study(Path(name, "warm")).run(progress=False)  # Numba compiles
        compare(write_demo(Path(name, "demo"), size=0.1 if quick else 1))
        at_most("init", command_s("init", Path(name, "new")), 0.5, " s")


if __name__ == "__main__":
    main("--quick" in sys.argv)
