"""Delete old results and cached work, and nothing that is not ours."""

import logging
import re
from pathlib import PurePosixPath

from ogfcloud.commands.alerts import FILES, AlertSeries
from ogfcloud.core.series import PUBLISHED, Series
from ogfcloud.engine.formats import (
    ITEM,
    RESULTS,
    SUMMARY,
    cached_parts,
    is_old_record,
    listed_files,
)
from ogfcloud.engine.lease import Lease, was_ever_held
from ogfcloud.engine.records import SUFFIX
from ogfcloud.engine.store import Store
from ogfcloud.errors import InputError, some
from ogfcloud.io.files import is_local
from ogfcloud.report.catalog import written_files
from ogfcloud.result import Result

_KEY = "[0-9a-f]{32}"
_OUR_CACHE = re.compile(
    rf"cache/(\w+/{_KEY}\{SUFFIX}$|(cube|inputs|submitted)/([\w-]+-)?{_KEY}(\.json$|(?=/)))"
)
_LEFT_BY_A_GIS = ("", ".aux.xml", ".ovr", "-shm", "-wal")
_LEFT_BY_A_BROWSER = (".DS_Store", "Thumbs.db")

log = logging.getLogger(__name__)


def prune(series: Series, keep: int, *, cache: bool) -> list[str]:
    """Delete a study's results but the newest `keep` and those in use; return what was deleted."""
    store, name = series.store, series.config.name
    if keep < 1:
        raise InputError(f"keep is {keep}, and the latest result always stays. Give 1 or more.")
    if not was_ever_held(store):
        raise InputError(f"No study has run in {store.root}, so there is nothing to prune.")
    with Lease(store):
        results = series.published()
        # A result that it can read, but that does not bear its name, may be another study's.
        old = {result.id for result in results[:-keep] if result.summary["name"] == name}
        old -= _in_use(series.latest(), results)
        if series.config.watch and (ranking := series.before_losses()):
            old.discard(ranking.id)
        alerts, whole = AlertSeries(series.config), [one for one in results if one.id in old]
        versions, listed = alerts.folders(), store.at_once(written_files, whole)
        written = {f"{RESULTS}/{one.id}": files for one, files in zip(whole, listed, strict=True)}
        written = dict(sorted((written | _unfinished(store)).items()))
        ours = _only_ours(store, written | dict.fromkeys(versions[:-keep], FILES))
        folders = list(ours)
        if len(versions) > keep:
            alerts.keep([folder for folder in versions if folder not in folders])
        # A summary goes first, so that no part is taken for the whole. The list of files goes
        # last, so that the next `prune` can finish what a killed one began.
        store.delete(f"{folder}/{SUMMARY}" for folder in folders)
        store.delete(f"{one}/{name}" for one in ours for name in ours[one] if name != ITEM)
        store.at_once(store.remove, folders)
        if cache:
            _clear_cache(store)
            folders.append("cache")
    return [store.url(folder) for folder in folders]


def _in_use(latest: Result | None, results: list[Result]) -> set[str]:
    """The latest result, the last of the newest year, and any earlier year's that they need."""
    newest = max(reversed(results), key=lambda result: result.summary["year"] or 0, default=None)
    kept: set[str] = set()
    for result in filter(None, [latest, newest]):
        summary = result.summary
        across_years = summary.get("compared_year") not in (None, summary["year"])
        kept |= {result.id, summary["compared_with"]} if across_years else {result.id}
    return kept


def _only_ours(store: Store, written: dict[str, list[str]]) -> dict[str, list[str]]:
    """The files of each folder in which the user has saved none, which might draw on the rest.

    What a GIS or a file browser leaves beside the files that it shows does not count.
    """
    ours = {}
    for folder, files in zip(written, store.at_once(store.files, written), strict=True):
        known = {name + ending for name in written[folder] for ending in _LEFT_BY_A_GIS}
        added = [name for name in files if not _is_ours(PurePosixPath(name), known)]
        if not added:
            ours[folder] = files
        elif known:
            log.warning("%s stays, because it holds your own %s.", store.url(folder), some(added))
        else:
            log.warning("%s stays, because nothing says who wrote its files.", store.url(folder))
    return ours


def _is_ours(file: PurePosixPath, known: set[str]) -> bool:
    """On a foreign disk, macOS keeps a file's attributes under its name with `._` before it."""
    shown = file.parent / file.name.removeprefix("._")
    return file.name in _LEFT_BY_A_BROWSER or str(shown) in known


def _unfinished(store: Store) -> dict[str, list[str]]:
    """The folders that a killed run or `prune` left without a summary, and the files they list."""
    names = filter(PUBLISHED.fullmatch, store.folders(RESULTS))
    folders = [f"{RESULTS}/{name}" for name in names]
    whole = store.at_once(lambda folder: store.exists(f"{folder}/{SUMMARY}"), folders)
    folders = [folder for folder, is_whole in zip(folders, whole, strict=True) if not is_whole]
    listed = store.at_once(lambda folder: listed_files(Store(store.url(folder))), folders)
    return dict(zip(folders, listed, strict=True))


def _clear_cache(store: Store) -> None:
    """`output` may be a folder with a cache of the user's own."""
    files = [f"cache/{name}" for name in store.files("cache")]
    ours = {file for file in files if _OUR_CACHE.match(file) or is_old_record(file)}
    results = Result.all(store)
    needed = store.at_once(lambda one: cached_parts(Store(str(one.path)), one.summary), results)
    store.delete(ours.difference(*needed))
    if is_local(store.root):  # where folders outlast their files
        for place in {match[0] for file in files if (match := _OUR_CACHE.match(file))}:
            store.remove(place)
