"""Why an address cannot be read, as far as the address and the refusal tell."""

import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from urllib.parse import parse_qsl, urlsplit

import fsspec

from ogfcloud.errors import InputError

_REFUSED = re.compile(r"(HTTP|:) (40[13]|409)\b|Access ?Denied|Forbidden|Permission denied")
_UNTRUSTED = re.compile(r"certificate (problem|verif)|(self.signed|issuer) certificate")
# Catalogues and tokens are fetched by requests, which heeds only the second.
_WEB_AUTHORITIES = "both SSL_CERT_FILE and REQUESTS_CA_BUNDLE"
_OTHER_CLOUDS = {
    ("gs", "gcs"): "https://storage.googleapis.com/BUCKET/PATH",
    ("az", "abfs", "abfss"): "https://ACCOUNT.blob.core.windows.net/CONTAINER/PATH",
}


def require_readable_scheme(location: str) -> None:
    """Refuse a kind of address that nothing here can open.

    Other clouds are refused even where fsspec has their packages, as on many hubs: GDAL would lack
    their keys, and a file would be read whole to learn whether it has changed.
    """
    scheme, mark, _ = location.partition("://")
    web = next((url for names, url in _OTHER_CLOUDS.items() if mark and scheme in names), None)
    if not web:
        with suppress(ImportError, ValueError):
            fsspec.get_filesystem_class(scheme if mark else "file")
            return
    raise InputError(
        f"{scheme}:// addresses cannot be read. Give a path, s3://, or the file's "
        f"{web or 'https://'} address, signed if it is private."
    )


def expiry(address: str) -> datetime | None:
    """When the signature of an address on S3, Google's storage, Azure or CloudFront ends.

    >>> str(expiry("https://host/a.tif?X-Amz-Date=20240501T120000Z&X-Amz-Expires=3600"))
    '2024-05-01 13:00:00+00:00'
    >>> str(expiry("https://host/a.tif?se=2024-05-01T13%3A00%3A00Z&sig=x"))
    '2024-05-01 13:00:00+00:00'
    """
    query = {key.lower(): value for key, value in parse_qsl(urlsplit(address).query)}
    try:
        for maker in ("x-amz", "x-goog"):
            if start := query.get(f"{maker}-date"):
                return _moment(start) + timedelta(seconds=int(query[f"{maker}-expires"]))
        if "sig" in query:
            return _moment(query["se"])
        return datetime.fromtimestamp(int(query["expires"]), UTC)
    except (KeyError, OSError, OverflowError, ValueError):
        return None


def refusal(address: str, reason: str) -> str | None:
    """The cause and the remedy, if a read failed for want of access.

    >>> refusal("s3://bucket/a.tif", "The provided token has expired")
    'The temporary keys have expired. Renew them, and run again.'
    >>> refusal("/data/403.tif", "/data/403.tif is not a TIFF") is None
    True
    """
    if re.search(r"ExpiredToken|token has expired", reason):
        return "The temporary keys have expired. Renew them, and run again."
    if _UNTRUSTED.search(reason):
        variables = "AWS_CA_BUNDLE" if address.startswith("s3://") else _WEB_AUTHORITIES
        return f"The server's certificate is not trusted. Name its authority in {variables}."
    if "Unable to locate credentials" in reason:
        return "Set AWS_ACCESS_KEY_ID and its secret, or give a public file's https:// address."
    if (end := expiry(address)) and end < datetime.now(UTC):
        return f"Its signature expired at {end:%Y-%m-%d %H:%M} UTC. Sign the address anew."
    if address.startswith("s3://") and "Bad Request" in reason:  # all that a HEAD request is told
        return "If the keys are temporary, they have probably expired. Renew them."
    if not _REFUSED.search(reason):
        return None
    if address.startswith("s3://"):
        return "The keys are wrong, or lack the permission to read it, which is s3:GetObject."
    if "://" in address:
        return "You lack the permission to read it. Give a public or a signed address."
    return "You lack the permission to read it. Change the file's owner or mode."


def _moment(text: str) -> datetime:
    moment = datetime.fromisoformat(text)
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)
