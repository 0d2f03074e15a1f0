"""Errors that a user can put right, and the wording that they share."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from itertools import groupby
from urllib.parse import urlsplit

_CLOSING = ".,:;?)]}'\""


class InputError(ValueError):
    """A mistake in what the user gave. The message names the file, the key and the remedy."""

    def __init__(self, message: str) -> None:
        super().__init__(redact(message))


class ReadError(InputError):
    """A file or service could not be read, even after retries. Never treated as missing data."""


class NoImageryError(InputError):
    """A source was searched, and has nothing for the area and the dates. It may have later."""


@contextmanager
def under_key(key: str) -> Iterator[None]:
    """Start the message of any mistake in the block with the study file's key that it concerns."""
    try:
        yield
    except InputError as error:
        raise type(error)(f"{key}: {error}") from None


def redact(text: str) -> str:
    """Remove the user part and the query, which may be a signature, from every URL in a text.

    >>> redact("Cannot open https://ann:secret@host/my file.tif?it's-secret: it is gone. Why?")
    'Cannot open https://host/my file.tif: it is gone. Why?'
    """
    starts = [text.index(mark) for mark in ("://", "/vsicurl?") if mark in text]
    if not starts:
        return text
    # A path may hold spaces, so any later word can be the end of an address.
    words = ("".join(run) for _, run in groupby(text[min(starts) :], str.isspace))
    return text[: min(starts)] + "".join(map(_without_secrets, words))


def _without_secrets(word: str) -> str:
    body = word.rstrip(_CLOSING)
    lead, *addresses = body.split("://")
    return "://".join([lead, *map(_without_user, addresses)]).partition("?")[0] + word[len(body) :]


def _without_user(address: str) -> str:
    """An address from its host on. It comes without its scheme."""
    try:
        parts = urlsplit(f"//{address}")
        _ = parts.port  # fails where a password's own / ? or # was taken for the end of the host
    except ValueError:
        return address.rpartition("@")[2]
    return address[parts.netloc.rfind("@") + 1 :]


def some(values: Iterable[object], most: int = 8) -> str:
    """List the first few values for a message.

    >>> some(range(5), most=2)
    '0, 1 and 3 more'
    """
    words = [str(value) for value in values]
    rest = f" and {len(words) - most} more" if len(words) > most else ""
    return ", ".join(words[:most]) + rest


def suggest(word: str, choices: Iterable[str]) -> str:
    """Say what a misspelt name probably stands for, or else what is on offer.

    >>> suggest("nri", ["red", "nir"])
    "Did you mean 'nir'?"
    >>> suggest("swir16", ["red", "blue"])
    'Choose from: red, blue.'
    """
    by_lower = {choice.lower(): choice for choice in choices}
    if close := get_close_matches(word.lower(), by_lower, n=1):
        return f"Did you mean {by_lower[close[0]]!r}?"
    return f"Choose from: {some(by_lower.values(), most=30)}."
