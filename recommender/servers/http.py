"""The HTTP client for media servers. It follows no redirect, and no error message contains a key."""

import ssl
from functools import cache
from typing import Any

import httpx2

from classifiers.core.errors import MatineeError

TIMEOUT_SECONDS = 30.0
CONNECT_TIMEOUT_SECONDS = 5.0


class ServerUnavailableError(MatineeError):
    """A connection, authentication or protocol error that would make every further request fail."""


class RequestFailedError(MatineeError):
    """An error status in response to one request."""

    def __init__(self, message: str, status_code: int) -> None:
        super().__init__(message)
        self.status_code = status_code


@cache
def _load_ssl_context() -> ssl.SSLContext:
    """Cached, because loading the certificates takes longer than most requests."""
    return httpx2.create_ssl_context(trust_env=False)


class HttpClient:
    """Sends requests below one base URL, with `headers`.

    `product` names the server in error messages, and `key_advice` says where to obtain a key.
    """

    def __init__(self, product: str, address: str, headers: dict[str, str], key_advice: str) -> None:
        self.product, self._key_advice = product, key_advice
        try:
            base_url = httpx2.URL(address)
        except httpx2.InvalidURL:
            base_url = httpx2.URL()
        if (
            base_url.scheme not in ("http", "https")
            or not base_url.host
            or not 0 < (base_url.port or 1) < 2**16
        ):
            raise MatineeError(f"Give {product}'s address like http://nas.local:8096.")
        if not all(value.isascii() and value.isprintable() for value in headers.values()):
            raise MatineeError(f"The key contains a character that {product} never uses. {key_advice}")
        timeout = httpx2.Timeout(TIMEOUT_SECONDS, connect=CONNECT_TIMEOUT_SECONDS)
        self._client = httpx2.Client(
            base_url=base_url, headers=headers, timeout=timeout, verify=_load_ssl_context(), trust_env=False
        )

    def close(self) -> None:
        self._client.close()

    def send_request(self, method: str, path: str, **options: Any) -> httpx2.Response:
        """Return a 2xx response. `options` are those of `httpx2.Client.request`.

        Raises `ServerUnavailableError`, or `RequestFailedError` if only this request is affected.
        """
        try:
            response = self._client.request(method, path, **options)
        except httpx2.ReadTimeout, httpx2.WriteTimeout:
            raise ServerUnavailableError(
                f"{self.product} did not respond within {TIMEOUT_SECONDS:g} seconds."
            ) from None
        except (httpx2.HTTPError, httpx2.InvalidURL, UnicodeError) as error:
            cause = str(error).rstrip(".") or type(error).__name__
            raise ServerUnavailableError(
                f"{self.product} cannot be reached: {cause}. Check its address, and that it is running."
            ) from None
        if response.status_code in (401, 403):
            raise ServerUnavailableError(f"{self.product} refused the key. {self._key_advice}")
        if response.is_redirect:
            # The query string may repeat a token.
            target = response.headers.get("Location", "").partition("?")[0]
            raise ServerUnavailableError(f"That address redirects to {target!r}. Give the final one.")
        if response.is_success:
            return response
        message = f"{self.product} responded with status {response.status_code} to {method} /{path[:60]}."
        if response.status_code in (502, 503, 504):
            raise ServerUnavailableError(f"{message} It is down, or still starting.")
        raise RequestFailedError(message, response.status_code)

    def fetch_json(self, path: str, query: dict[str, Any] | None = None) -> Any:
        try:
            return self.send_request("GET", path, params=query).json()
        except ValueError:
            raise self.create_invalid_response_error() from None

    def create_invalid_response_error(self) -> ServerUnavailableError:
        return ServerUnavailableError(
            f"The server at that address did not return a {self.product} API response."
        )
