"""Turns the errors of Google Cloud Storage's clients into one line.

The clients are an optional extra, so their errors are recognised without importing them.
"""

import contextlib
import traceback
from collections.abc import Iterator

from hast_jax.errors import UserError

_CLIENTS = ("gcsfs", "google.auth", "google.api_core", "google.cloud")
_LOGIN = "Run `gcloud auth application-default login`, since gcloud's own login does not count"


@contextlib.contextmanager
def reaching_buckets() -> Iterator[None]:
    """Names the cure when a bucket refuses a request or does not answer."""
    try:
        yield
    except Exception as error:
        # A refusal may arrive as the cause of another error, which would blame a damaged file.
        for cause in filter(_from_client, _chain(error)):
            # A missing object is no fault of the connection, and its own message says more.
            if cause is error or not isinstance(cause, FileNotFoundError):
                raise UserError(_message(cause)) from error
        raise


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    while error:
        yield error
        error = error.__cause__


def _from_client(error: BaseException) -> bool:
    """gcsfs also raises plain errors and those of its HTTP libraries, so their origin counts."""
    frames = traceback.walk_tb(error.__traceback__)
    modules = [type(error).__module__, *(f.f_globals.get("__name__", "") for f, _ in frames)]
    return any(module.startswith(_CLIENTS) for module in modules)


def _message(error: BaseException) -> str:
    detail = " ".join(str(error).split())[:300].rstrip(".") or type(error).__name__
    codes = {getattr(cause, "code", None) for cause in _chain(error)}
    of_login = any(type(cause).__module__.startswith("google.auth") for cause in _chain(error))
    if 401 in codes or (of_login and type(error).__name__ != "TransportError"):
        return f"Google Cloud Storage has no valid login ({detail}). {_LOGIN}."
    if 403 in codes or detail.startswith("Forbidden"):
        return (
            f"Google Cloud Storage refuses this account ({detail}). {_LOGIN}, or give the "
            "account, or a VM's service account, access to the bucket."
        )
    if isinstance(error, FileNotFoundError):
        return f"Google Cloud Storage has no {detail}. Check the address and the bucket's name."
    return (
        f"A request to Google Cloud Storage failed ({detail}). Check the address and the network."
    )
