"""Tell a webhook of the confirmed losses that it has not heard of. Its address is never shown."""

import io
import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from urllib.parse import urlsplit

import geopandas as gpd
import numpy as np
import requests
import shapely

from ogfcloud.commands.alerts import Alerts, AlertSeries
from ogfcloud.config.study import Config
from ogfcloud.engine.formats import to_json
from ogfcloud.engine.keys import digest
from ogfcloud.engine.lease import Lease
from ogfcloud.errors import InputError
from ogfcloud.io.remote import http_status, retrying

_MOST_LISTED = 100
_TIMEOUT_S = 30
_SLIVER_HA = 1e-4


class WebhookError(InputError):
    """The alerts are published, but the webhook did not take them."""


def webhook_address(config: Config) -> str | None:
    """The address in the variable that the study names, if it names one."""
    if not (config.watch and (name := config.watch.webhook)):
        return None
    address = os.environ.get(name, "").strip()
    if urlsplit(address.partition("//")[0]).scheme not in ("http", "https"):
        raise InputError(f"watch.webhook: set the environment variable {name} to an https address.")
    return address


def announce(config: Config, alerts: Alerts) -> None:
    """Post one summary, if there is news. What was told is noted only once it has been taken."""
    if not (config.watch and (address := webhook_address(config))):
        return
    series, least_ha = AlertSeries(config), max(config.watch.min_patch_ha, 2 * _SLIVER_HA)
    store, file = series.store, f"{series.stem}-announced.parquet"
    sure = alerts.patches.dropna(subset="confirmed")

    def news() -> tuple[gpd.GeoDataFrame, np.ndarray]:
        told = np.empty(0, object)
        if store.exists(file):
            told = (
                gpd.read_parquet(io.BytesIO(store.read(file))).to_crs(sure.crs).geometry.to_numpy()
            )
        return sure.assign(new_ha=_untold_ha(sure, told)).query(
            f"new_ha > {least_ha - _SLIVER_HA}"
        ), told

    if news()[0].empty:
        return
    with Lease(store, config.name):
        new, told = news()  # another run may just have told it
        if len(new):
            _post(address, _message(alerts, new))
            shapes = gpd.GeoDataFrame(geometry=[*told, *new.geometry], crs=sure.crs)
            shapes.to_parquet(content := io.BytesIO())
            store.write(file, content.getvalue(), durable=True)


def _untold_ha(patches: gpd.GeoDataFrame, told: np.ndarray) -> np.ndarray:
    """Patches grow, merge and are dated anew by late scenes, so they are known by their ground."""
    index = shapely.STRtree(told)
    rest = [shape - shapely.union_all(told[index.query(shape)]) for shape in patches.geometry]
    return np.round(shapely.area(np.array(rest, object)) / 10_000, 6)


def _message(alerts: Alerts, new: gpd.GeoDataFrame) -> bytes:
    name, area_ha = alerts.summary["name"], round(new["new_ha"].sum(), 6)
    rows = new.head(_MOST_LISTED).drop(columns="geometry")
    rows = rows.astype(dict.fromkeys(rows.select_dtypes("datetime"), str)).astype(object)
    simulated = " (simulated data)" * alerts.summary["simulated"]
    return to_json(
        {
            "id": digest(name, new.geometry),
            "text": f"{name}{simulated}: {area_ha:,.2f} ha of forest loss newly confirmed.",
            "study": name,
            "simulated": alerts.summary["simulated"],
            "patches": len(new),
            "new_ha": area_ha,
            "page": alerts.page,
            "losses": rows.where(rows.notna(), None).to_dict("records"),
        }
    )


def _post(address: str, body: bytes) -> None:
    def send() -> None:
        headers = {"Content-Type": "application/json"}
        # A redirect would turn the post into a request without its content.
        reply = requests.post(
            address, body, headers=headers, timeout=_TIMEOUT_S, allow_redirects=False
        )
        if reply.status_code >= 300:
            raise requests.HTTPError(response=reply)

    def may_pass(error: BaseException) -> bool:
        if status := http_status(error):
            return status in (408, 429) or status >= 500
        return isinstance(error, requests.ConnectionError | requests.Timeout)

    try:
        with _unlogged():
            retrying(may_pass)(send)
    except (requests.RequestException, ValueError) as error:
        # The error's own text holds the address.
        reason = f"HTTP {status}" if (status := http_status(error)) else type(error).__name__
    else:
        return
    raise WebhookError(
        f"watch.webhook: the alerts are published, but could not be sent ({reason}). Check the "
        "address. The next run sends them again."
    )


@contextmanager
def _unlogged() -> Iterator[None]:
    """urllib3 logs the address of each request, and warns with it of a malformed reply."""
    logger = logging.getLogger("urllib3")
    level = logger.level
    logger.setLevel(logging.CRITICAL)
    try:
        yield
    finally:
        logger.setLevel(level)
