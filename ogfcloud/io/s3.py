"""One set of S3 settings. s3fs resolves them as the AWS tools do, and GDAL is given the outcome.

By itself GDAL has other names for the endpoint and the certificates, and reads only part of
~/.aws, so that a raster could fail on a store where every other file is read.
"""

from typing import Any
from urllib.parse import urlsplit

import fsspec
from fsspec.asyn import sync
from rasterio.session import Session
from s3fs import S3FileSystem


def s3_files() -> S3FileSystem:
    """The file system of inputs on S3. It remembers no listing."""
    return fsspec.filesystem("s3", use_listings_cache=False)


class GdalSession(Session):
    """For `rasterio.Env`: the endpoint, region, certificates and current keys of `s3_files`."""

    def __init__(self) -> None:
        files = s3_files()
        client, endpoint = files.s3.meta, urlsplit(files.s3.meta.endpoint_url)
        self._options = sync(files.loop, _keys, files.session)
        if bundle := files.session.get_config_variable("ca_bundle"):
            self._options["GDAL_CURL_CA_BUNDLE"] = bundle
        if client.region_name not in (None, "aws-global"):
            self._options["AWS_REGION"] = client.region_name
        amazons = ("s3.amazonaws.com", f"s3.{client.region_name}.amazonaws.com")
        if endpoint.netloc not in amazons:  # where GDAL finds each bucket's region itself
            virtual = (client.config.s3 or {}).get("addressing_style") == "virtual"
            self._options |= {
                "AWS_S3_ENDPOINT": endpoint.netloc + endpoint.path.rstrip("/"),
                "AWS_HTTPS": "YES" if endpoint.scheme == "https" else "NO",
                "AWS_VIRTUAL_HOSTING": "TRUE" if virtual else "FALSE",
            }

    @classmethod
    def hascreds(cls, config: dict[str, Any]) -> bool:
        """Never, so that an enclosing environment's settings are replaced."""
        return False

    def get_credential_options(self) -> dict[str, str]:
        """GDAL's configuration options."""
        return self._options


async def _keys(session: Any) -> dict[str, str]:
    """Temporary keys are renewed here when they are about to expire."""
    if (found := await session.get_credentials()) is None:
        return {}
    keys = await found.get_frozen_credentials()
    return {
        "AWS_ACCESS_KEY_ID": keys.access_key,
        "AWS_SECRET_ACCESS_KEY": keys.secret_key,
        "AWS_SESSION_TOKEN": keys.token or "",
        "AWS_NO_SIGN_REQUEST": "NO",
    }
