"""A study that runs on Kubernetes by itself, whatever becomes of whoever submitted it."""

import sys
import time

from ogfcloud.commands.package import pack
from ogfcloud.core.inputs import Inputs
from ogfcloud.core.series import Series
from ogfcloud.engine.keys import digest
from ogfcloud.engine.kubernetes import (
    POD_WAIT_S,
    Release,
    job_obstacle,
    obstacle,
    require_shared,
    wait_until,
)
from ogfcloud.engine.lease import require_free
from ogfcloud.engine.progress import read_status
from ogfcloud.engine.storage_errors import explained
from ogfcloud.errors import InputError
from ogfcloud.pipeline import check
from ogfcloud.result import Result

_POLL_S = 2
_STATES = {"Running": "running", "Succeeded": "finished", "Failed": "failed"}


class Job:
    """The cluster job of a study.

    A study has at most one, whose name follows from its own and its output, so
    any session can find it.
    """

    def __init__(self, series: Series) -> None:
        require_shared(series.store)
        self._store = series.store
        self._series = series
        self._release = Release()
        key = digest(series.store.url(""), series.config.name)
        self.name = f"{self._release.name}-job-{key[:10]}"

    @property
    def state(self) -> str:
        """One of "none", "pending", "running", "finished" and "failed"."""
        return self._look()[0]

    def start(self, inputs: Inputs, workers: int | None) -> None:
        """Check the inputs, copy local ones to the store, and replace any job that has ended."""
        release, store = self._release, self._store
        manifest = release.job_template(self.name, workers)
        if (state := self.state) in ("pending", "running"):
            raise InputError(f"The job {self.name} is already {state}. Follow it, or cancel it.")
        require_free(store)
        check(inputs)
        driver = manifest["spec"]["job"]["spec"]["containers"][0]
        # Kubernetes would take $(NAME) for a variable.
        driver["args"][:0] = ["run-submitted", store.root.replace("$", "$$"), pack(inputs)]
        self._delete()
        release.create(manifest)
        try:
            release.wait_for_operator(self.name)
        except InputError:
            release.delete("DaskJob", self.name)
            raise
        # The operator leaves this out when it makes a job's cluster.
        idle_s = manifest["spec"]["cluster"]["spec"]["idleTimeout"]
        release.patch("DaskCluster", self.name, {"spec": {"idleTimeout": idle_s}})

    def follow(self, *, progress: bool = True) -> Result:
        """Wait for the job's result, printing its progress. Interrupting this leaves it running."""
        shown = holdup = None
        with explained(self._store):
            while (seen := self._look())[0] in ("pending", "running"):
                # The cluster goes with a driver that gives up waiting, and takes its reason along.
                now = self._release.holdup(self.name)
                holdup = holdup if now == "" else now
                if progress and (line := self._describe(seen[0], seen[1] or now or "")) != shown:
                    print(shown := line, file=sys.stderr, flush=True)
                time.sleep(_POLL_S)
            state, reason = seen
            if state == "finished":
                return self._series.require_latest()
        if state == "failed":
            reason += f". Before that, {holdup}" if holdup else ""
            raise InputError(f"The job {self.name} failed: {reason}. Submit it again to resume.")
        raise self._missing()

    def cancel(self) -> None:
        """Stop the job and delete its cluster. Finished tasks are kept for the next run."""
        if self.state == "none":
            raise self._missing()
        self._delete()

    def __repr__(self) -> str:
        return f"Job({self.name!r}, output={self._store.root!r})"

    def _look(self) -> tuple[str, str]:
        """The state, and what Kubernetes has to say about it."""
        job = self._release.get("DaskJob", self.name)
        if job is None or "deletionTimestamp" in job["metadata"]:
            return "none", ""
        for pod in self._release.parts("pods", self.name, "job-runner"):
            return _STATES.get(pod["status"]["phase"], "pending"), obstacle(pod)
        status = job.get("status", {})
        if status.get("jobStatus") == "Successful":
            return "finished", ""
        if "jobRunnerPodName" in status:  # the operator makes a job's pod only once
            return "failed", "its pod was deleted"
        return "pending", job_obstacle(job)

    def _describe(self, state: str, reason: str) -> str:
        status = read_status(self._store, self._series.config.name)
        if state == status["state"] == "running" and status["stages"] and not reason:
            stage, counts = list(status["stages"].items())[-1]
            return f"running: {stage}, {counts['done']:,} of {counts['total']:,} tasks"
        return f"{state}: {reason}" if reason else state

    def _delete(self) -> None:
        self._release.delete("DaskJob", self.name)
        if not wait_until(lambda: not self._release.get("DaskJob", self.name), POD_WAIT_S):
            raise InputError(f"The job {self.name} is still being deleted. Check the operator.")

    def _missing(self) -> InputError:
        return InputError(
            f"The study {self._series.config.name!r} has no job in the namespace "
            f"{self._release.namespace}. It was cancelled, or never submitted."
        )
