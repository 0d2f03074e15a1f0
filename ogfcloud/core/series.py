"""The results of one study. Studies may share an output and its cache; their names part them."""

import re
from dataclasses import dataclass

from ogfcloud.config.study import Config
from ogfcloud.engine.formats import FILLED_IN, was_titled
from ogfcloud.engine.store import Store
from ogfcloud.errors import InputError, some
from ogfcloud.result import Result

PUBLISHED = re.compile(r"\d{8}T\d{6}\.\d{3}Z-[0-9a-f]{8}")
"""How a run names a result's folder. The user may keep copies under other names beside it."""


@dataclass(frozen=True)
class Series:
    """What one study has published."""

    config: Config

    @property
    def store(self) -> Store:
        """Its output."""
        return Store(self.config.output)

    def all(self) -> list[Result]:
        """Its complete results, oldest first."""
        return list(filter(self._holds, Result.all(self.store)))

    def published(self) -> list[Result]:
        """Those of them that are no copies."""
        return [result for result in self.all() if PUBLISHED.fullmatch(result.id)]

    def latest(self) -> Result | None:
        """The last that it published, whatever others have published since."""
        newest = Result.latest(self.store)
        if newest is None or self._holds(newest):
            return newest
        return next(reversed(self.published()), None)

    def before_losses(self) -> Result | None:
        """The last map of `year` or earlier. A later one no longer shows what was felled."""
        year = self.config.year or 0
        maps = (result for result in reversed(self.published()) if not result.presence_only)
        return next((result for result in maps if (result.summary["year"] or 0) <= year), None)

    def require_latest(self) -> Result:
        """The same as `latest`, but say why if there is none."""
        if latest := self.latest():
            return latest
        root, name = self.store.root, self.config.name
        if others := sorted({result.summary["name"] for result in Result.all(self.store)} - {name}):
            raise InputError(
                f"{root} holds no result of the study {name!r}, only of "
                f"{some(map(repr, others))}. Set `name` to that study's, or use `ogfcloud run`."
            )
        raise InputError(f"{root} holds no result yet. Run the study first.")

    def _holds(self, result: Result) -> bool:
        config, summary = self.config, result.summary
        if summary["name"] == config.name:
            return True
        if config.is_named or not (title := was_titled(summary)):
            return False
        same_file = title == config.name.rpartition("/")[2]
        return same_file or FILLED_IN.issuperset(config.edits(summary["settings"]))
