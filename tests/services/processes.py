"""Start servers, wait for them, and make sure that they stop."""

import os
import signal
import subprocess
import time
from contextlib import contextmanager, suppress

import psutil
import requests


def wait_for(condition, seconds=120):
    """Call `condition` until it gives something true, and return that."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"waited {seconds} s in vain"
        time.sleep(0.1)
    return value


def answers(url, **options):
    try:
        return requests.get(url, timeout=5, **options).ok
    except (requests.RequestException, OSError):
        return False


def call(*command, **options):
    """Run a command that must succeed, and return what it printed."""
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, f"{command}\n{done.stdout}\n{done.stderr}"
    return done.stdout


@contextmanager
def running(command, folder, *, ready=lambda: True, env=None, name="server"):
    """Run a server in `folder`, with its output in NAME.log there. Its children end with it."""
    log = folder / f"{name}.log"
    with log.open("w") as output:
        process = subprocess.Popen(
            list(map(str, command)),
            cwd=folder,
            env=os.environ | (env or {}),
            stdout=output,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
    try:
        wait_for(lambda: process.poll() is not None or ready())
        assert process.poll() is None, log.read_text()
        yield process
    finally:
        kill_family(process)


def kill_family(process):
    """Kill a process and its descendants, also those that began sessions of their own."""
    with suppress(psutil.NoSuchProcess):
        for child in psutil.Process(process.pid).children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                child.kill()
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()
