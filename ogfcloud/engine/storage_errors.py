"""Turn a store's failures into messages that say what to do."""

from collections.abc import Iterator
from contextlib import contextmanager

from botocore import exceptions as boto
from fsspec import get_filesystem_class

from ogfcloud.engine.store import STORE_ERRORS, Store
from ogfcloud.errors import InputError
from ogfcloud.io.files import is_local

_KEYS = "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"
_ENDPOINT = "AWS_ENDPOINT_URL for a store other than Amazon's"


@contextmanager
def explained(store: Store) -> Iterator[None]:
    """Check that a store can be reached, and make its failures in the block an `InputError`.

    Readers of inputs name their own failures, so what is left comes from the store.
    """
    reached = False
    try:
        store.check()
        reached = True
        yield
    except STORE_ERRORS as error:
        if not reached or isinstance(error, PermissionError):
            # A file system keeps the keys that it first found, which the user may now put right.
            get_filesystem_class("s3").clear_instance_cache()
        on_disk = is_local(store.root) and isinstance(error, OSError)
        subject = "S3" if is_local(store.root) and not on_disk else f"the output {store.root}"
        raise InputError(f"Cannot use {subject}: {explain(error)}") from error


def explain(error: BaseException) -> str:
    """A failure's cause and its remedy."""
    # s3fs gives most of the server's answers as an OSError, with the original as its cause.
    cause = error.__cause__ if isinstance(error.__cause__, boto.ClientError) else error
    said = " ".join(str(error).split()).rstrip(".")
    if isinstance(cause, boto.NoCredentialsError):
        return f"no keys were found. Set {_KEYS}, and {_ENDPOINT}."
    if isinstance(cause, boto.SSLError):
        return f"{said}. Name the store's certificate authority in AWS_CA_BUNDLE."
    if isinstance(cause, boto.EndpointConnectionError | boto.ConnectTimeoutError):
        endpoint = "/".join(cause.kwargs["endpoint_url"].split("/")[:3])
        return f"nothing answers at {endpoint}. Check the network, and {_ENDPOINT}."
    if isinstance(cause, boto.ClientError):
        code = cause.response["Error"].get("Code")
        if code == "NoSuchBucket":
            return "there is no bucket of that name. Create it, or correct `output`."
        if code in ("InvalidAccessKeyId", "SignatureDoesNotMatch", "ExpiredToken", "InvalidToken"):
            return f"the store refuses these keys ({code}). Check {_KEYS}, and {_ENDPOINT}."
    elif isinstance(cause, boto.BotoCoreError):
        return f"{said}. Check the network and the AWS_* variables, and run again to resume."
    return f"{said}. Check its space and permissions, and run again to resume."
