"""Delete old results and cached work."""

import re

from ogfcloud.errors import InputError
from ogfcloud.result import RESULTS, SUMMARY, Result
from ogfcloud.runtime.lease import Lease
from ogfcloud.runtime.store import Store

_PUBLISHED = re.compile(r"\d{8}T\d{6}\.\d{3}Z-[0-9a-f]{8}(?=/)")
_KEYED = re.compile(r"\w+/([\w-]+-)?[0-9a-f]{32}(\.\w+$|(?=/))")


def prune(store: Store, keep: int, *, cache: bool) -> list[str]:
    """Delete all results but the newest `keep` and the latest, and return the folders deleted."""
    if keep < 1:
        raise InputError(f"keep is {keep}, and the latest result always stays. Give 1 or more.")
    if not store.files("lease"):
        raise InputError(f"No study has run in {store.root}, so there is nothing to prune.")
    with Lease(store):
        latest = Result.latest(store)
        # Only folders that a run has named: the user may keep copies beside them.
        files = [found for name in store.files(RESULTS) if (found := _PUBLISHED.match(name))]
        whole = [found[0] for found in files if found.string == f"{found[0]}/{SUMMARY}"]
        old = {found[0] for found in files} - {*whole[-keep:], latest and latest.id}
        folders = [f"{RESULTS}/{name}" for name in sorted(old)]
        for folder in folders:
            store.remove(f"{folder}/{SUMMARY}")  # first, so that no part is taken for the whole
            store.remove(folder)
        if cache:
            # Only what carries a cache key: `output` may be a folder with the user's own cache.
            keyed = (_KEYED.match(name) for name in store.files("cache"))
            for path in {match[0] for match in keyed if match}:
                store.remove(f"cache/{path}")
            folders.append("cache")
    return [store.url(folder) for folder in folders]
