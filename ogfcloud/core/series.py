"""The results of one study. Studies may share an output and its cache; their names part them."""

import re

from ogfcloud.engine.store import Store
from ogfcloud.errors import InputError, some
from ogfcloud.result import Result

PUBLISHED = re.compile(r"\d{8}T\d{6}\.\d{3}Z-[0-9a-f]{8}")
"""How a run names a result's folder. The user may keep copies under other names beside it."""


def results_of(store: Store, name: str | None) -> list[Result]:
    """A study's complete results, oldest first. One without a name has all of its output's."""
    return [result for result in Result.all(store) if name in (None, result.summary["name"])]


def latest_of(store: Store, name: str | None) -> Result | None:
    """The last result that a study published, whatever others have published since."""
    newest = Result.latest(store)
    if newest is None or name in (None, newest.summary["name"]):
        return newest
    own = [result for result in results_of(store, name) if PUBLISHED.fullmatch(result.id)]
    return own[-1] if own else None


def require_latest(store: Store, name: str | None) -> Result:
    """The same as `latest_of`, but say why if there is none."""
    if latest := latest_of(store, name):
        return latest
    if others := sorted({result.summary["name"] for result in Result.all(store)} - {name}):
        raise InputError(
            f"{store.root} holds no result of the study {name!r}, only of "
            f"{some(map(repr, others))}. Set `name` to that study's, or use `ogfcloud run`."
        )
    raise InputError(f"{store.root} holds no result yet. Run the study first.")
