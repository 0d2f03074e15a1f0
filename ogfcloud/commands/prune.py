"""Delete old results and cached work."""

import re

from ogfcloud.core.series import PUBLISHED, latest_of, results_of
from ogfcloud.engine.formats import RESULTS, SUMMARY
from ogfcloud.engine.lease import FOLDER as LEASES
from ogfcloud.engine.lease import Lease
from ogfcloud.engine.store import Store
from ogfcloud.errors import InputError
from ogfcloud.result import Result

_KEYED = re.compile(r"\w+/([\w-]+-)?[0-9a-f]{32}(\.\w+$|(?=/))")


def prune(store: Store, name: str | None, keep: int, *, cache: bool) -> list[str]:
    """Delete a study's results but the newest `keep` and those in use; return what was deleted."""
    if keep < 1:
        raise InputError(f"keep is {keep}, and the latest result always stays. Give 1 or more.")
    if not store.files(LEASES):
        raise InputError(f"No study has run in {store.root}, so there is nothing to prune.")
    with Lease(store):
        own = [result.id for result in results_of(store, name) if PUBLISHED.fullmatch(result.id)]
        old = (set(own[:-keep]) - _in_use(latest_of(store, name))) | _unfinished(store)
        folders = [f"{RESULTS}/{folder}" for folder in sorted(old)]
        for folder in folders:
            store.remove(f"{folder}/{SUMMARY}")  # first, so that no part is taken for the whole
            store.remove(folder)
        if cache:
            # Only what carries a cache key: `output` may be a folder with the user's own cache.
            keyed = (_KEYED.match(file) for file in store.files("cache"))
            for path in {match[0] for match in keyed if match}:
                store.remove(f"cache/{path}")
            folders.append("cache")
    return [store.url(folder) for folder in folders]


def _in_use(latest: Result | None) -> set[str]:
    """The latest result, and the earlier year's with which this year's updates are compared."""
    if latest is None:
        return set()
    summary = latest.summary
    across_years = summary.get("compared_year") not in (None, summary["year"])
    return {latest.id, summary["compared_with"]} if across_years else {latest.id}


def _unfinished(store: Store) -> set[str]:
    """The folders that a killed run or `prune` left without a summary."""
    files = store.files(RESULTS)
    folders = {file.partition("/")[0] for file in files}
    whole = {file.removesuffix(f"/{SUMMARY}") for file in files}
    return set(filter(PUBLISHED.fullmatch, folders - whole))
