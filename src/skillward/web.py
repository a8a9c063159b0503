"""Making an HTTP client, which reads the environment's proxies and certificates and so can fail."""

from collections.abc import Callable
from typing import ParamSpec, TypeVar

import httpx2

from skillward.errors import ServerUnreachable

P = ParamSpec("P")
T = TypeVar("T")


def new_client(make: Callable[P, T], *args: P.args, **options: P.kwargs) -> T:
    """`make(...)`. The error's own text is left out, since a proxy's address may hold a password."""
    try:
        return make(*args, **options)
    except OSError as error:
        cause = f"The certificates for HTTPS cannot be read: {error.strerror}. Check SSL_CERT_FILE and SSL_CERT_DIR."
    except (ValueError, httpx2.InvalidURL):
        cause = "A proxy setting cannot be used. Check HTTP_PROXY, HTTPS_PROXY, ALL_PROXY and NO_PROXY."
    raise ServerUnreachable(cause, rule="variable-invalid")
