"""Sign Planetary Computer addresses at the moment of reading, so that none is stored or expires."""

import os
from datetime import datetime
from threading import Lock
from time import time
from urllib.parse import urlsplit

import requests

from ogfcloud.errors import ReadError
from ogfcloud.io.remote import http_status, may_pass, retrying

_TOKEN_SERVICE = "https://planetarycomputer.microsoft.com/api/sas/v1/token"
_BLOB_DOMAIN = ".blob.core.windows.net"
_MARGIN_S = 600  # a file stays open, under one token, while one window of it is read

_tokens: dict[str, tuple[str, float]] = {}
_fetching = Lock()


def sign_planetary_computer(href: str) -> str:
    """Add a fresh token to an Azure blob's address. Other addresses come back unchanged.

    As in Microsoft's own client, ``PC_SDK_SAS_URL`` replaces the token service, and
    ``PC_SDK_SUBSCRIPTION_KEY`` is sent to it. An address that has a query is taken as signed.

    >>> sign_planetary_computer("https://example.org/a.tif")
    'https://example.org/a.tif'
    """
    parts = urlsplit(href)
    if not parts.netloc.endswith(_BLOB_DOMAIN) or parts.query:
        return href
    service = os.environ.get("PC_SDK_SAS_URL") or _TOKEN_SERVICE
    account, container = parts.netloc.removesuffix(_BLOB_DOMAIN), parts.path.split("/")[1]
    url = f"{service.rstrip('/')}/{account}/{container}"
    with _fetching:
        if url not in _tokens or _tokens[url][1] - time() < _MARGIN_S:
            _tokens[url] = _fetch_token(url, href)
        return f"{href}?{_tokens[url][0]}"


def _fetch_token(url: str, href: str) -> tuple[str, float]:
    """A token, and when it expires."""
    key = os.environ.get("PC_SDK_SUBSCRIPTION_KEY")
    headers = {"Ocp-Apim-Subscription-Key": key} if key else {}

    def ask() -> tuple[str, float]:
        reply = requests.get(url, headers=headers, timeout=60)
        reply.raise_for_status()
        answer = reply.json()
        return answer["token"], datetime.fromisoformat(answer["msft:expiry"]).timestamp()

    try:
        return retrying(may_pass)(ask)
    except (requests.RequestException, KeyError) as error:
        status = http_status(error)
    remedy = (
        "The collection may need an account: put its key in PC_SDK_SUBSCRIPTION_KEY."
        if status in (401, 403)
        else "Try again later."
    )
    reason = f"HTTP {status}" if status else "no usable answer"
    raise ReadError(f"Cannot get a token for {href} from {url}: {reason}. {remedy}")
