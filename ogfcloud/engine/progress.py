"""How far a run has come: bars for whoever started it, and a file for anyone who can read."""

import io
import sys
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from tqdm import tqdm

from ogfcloud.engine.behind import repeated
from ogfcloud.engine.keys import digest
from ogfcloud.engine.lease import current_holder
from ogfcloud.engine.store import STORE_ERRORS, Store
from ogfcloud.errors import redact

STATUS = "status"
_WRITE_EVERY_S = 1
_BAR = "{desc:<15} {percentage:3.0f}%|{bar:16}| {elapsed} spent, {remaining} left{postfix}"


class _LoggedBar(tqdm):
    """A bar for a file or a pod's log, where it cannot be redrawn: a line every half minute."""

    def __init__(self, **options: Any) -> None:
        # tqdm's own line ends go nowhere.
        super().__init__(file=io.StringIO(), ascii=True, mininterval=30, **options)

    def display(self, msg: str | None = None, pos: int | None = None) -> None:
        print(self, file=sys.stderr, flush=True)


class Progress:
    """Counts each stage's tasks. As a context manager it also records how the run ended."""

    def __init__(self, store: Store, study: str = "", *, show: bool = True) -> None:
        self.stage = ""
        self._forecast = 0, 0.0
        self._store = store
        self._path = _status_path(study)
        self._show = show
        self._stages: dict[str, dict[str, int]] = {}
        self._started = _now()
        self._written: dict[str, dict[str, int]] = {}
        self._writer = repeated(self._write_news, _WRITE_EVERY_S)
        self._bar: tqdm | None = None

    def __enter__(self) -> "Progress":
        self._write("running")
        self._writer.__enter__()
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        self._close_bar()
        self._writer.__exit__(None, None, None)
        if error is None:
            self._write("finished")
            return
        with suppress(*STORE_ERRORS):  # the first error is the one to report
            if isinstance(error, Exception):
                self._write("failed", error=redact(str(error)))
            else:
                self._write("interrupted")

    @property
    def counts(self) -> dict[str, dict[str, int]]:
        """Each stage's tasks so far: done, total, and computed by this run."""
        return {stage: dict(counts) for stage, counts in list(self._stages.items())}

    def begin(self, stage: str) -> None:
        """Count the tasks from now on under a stage's name. One that has none is never shown."""
        if stage != self.stage:
            self._close_bar()
            self.stage, self._forecast = stage, (0, 0.0)

    def expect(self, tasks: int, effort: float) -> None:
        """Forecast tasks that will be added bit by bit, so that the time left is right early."""
        self._grow(tasks, effort)
        self._forecast = self._forecast[0] + tasks, self._forecast[1] + effort

    def add(self, tasks: int, effort: float | None = None) -> None:
        """Count tasks that are now asked for, with the sum of their efforts."""
        effort = tasks if effort is None else effort
        foreseen = min(tasks, self._forecast[0]), min(effort, self._forecast[1])
        self._forecast = self._forecast[0] - foreseen[0], self._forecast[1] - foreseen[1]
        if tasks > foreseen[0]:
            self._grow(tasks - foreseen[0], effort - foreseen[1])

    def reuse(self, tasks: int) -> None:
        """Count tasks that are known to be finished, and so are never asked for."""
        self.add(tasks, 0)
        if tasks:
            self._stages[self.stage]["done"] += tasks - 1
            self.advance(0, computed=False)

    def reuse_stages(self, tasks: dict[str, int]) -> None:
        """Count whole stages as finished, given how many tasks each has."""
        for stage, count in tasks.items():
            self.begin(stage)
            self.reuse(count)

    def advance(self, effort: float = 1.0, *, computed: bool = True) -> None:
        """Count one task as done, whether it was computed now or found finished."""
        counts = self._stages[self.stage]
        counts["done"] += 1
        counts["computed"] += computed
        if self._bar is not None:
            reused = counts["done"] - counts["computed"]
            postfix = f"{counts['done']}/{counts['total']} tasks"
            self._bar.set_postfix_str(postfix + f", {reused} reused" * bool(reused), refresh=False)
            self._bar.update(min(effort, self._bar.total - self._bar.n))

    def _grow(self, tasks: int, effort: float) -> None:
        counts = self._stages.setdefault(self.stage, {"done": 0, "total": 0, "computed": 0})
        counts["total"] += tasks
        if self._bar is None:
            watched = sys.stderr.isatty() or "ipykernel" in sys.modules
            self._bar = (tqdm if watched else _LoggedBar)(
                desc=self.stage,
                total=0,
                bar_format=_BAR,
                disable=not self._show,
                maxinterval=30,
                miniters=0,
                smoothing=0,
            )
        self._bar.total += effort

    def _close_bar(self) -> None:
        if self._bar is not None:
            self._bar.close()
            self._bar = None

    def _write_news(self) -> None:
        if self.counts != self._written:
            self._write("running")

    def _write(self, state: str, **more: str) -> None:
        self._written = self.counts
        times = {"started": self._started, "updated": _now()}
        status = {"state": state, **times, "stages": self._written, **more}
        self._store.write_json(self._path, status)


def read_status(store: Store, study: str) -> dict[str, Any]:
    """The state of a study's last run, and each stage's tasks: done, total, and computed by it."""
    alive = current_holder(store, study) is not None
    status = store.read_json(_status_path(study)) or {"state": "not started", "stages": {}}
    if status["state"] == "running" and not alive:
        status["state"] = "interrupted"
    return status


def _status_path(study: str) -> str:
    return f"{STATUS}/{digest(study)}.json"


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")
