"""A server's URL, and whether OpenAI's environment variables are meant for that server."""

import os
from contextlib import suppress
from urllib.parse import parse_qsl, urlsplit

from ..errors import InputError

_OPENAI = "api.openai.com"
_PORTS = {"http": 80, "https": 443}


class Address:
    def __init__(self, url: str | None) -> None:
        if url is None:
            url = os.environ.get("OPENAI_BASE_URL") or f"https://{_OPENAI}/v1"
        try:
            parts = urlsplit(url)
            usable = parts.scheme in _PORTS and parts.hostname and parts.port != 0 and url.isprintable()
        except (ValueError, AttributeError, TypeError):
            usable = False
        if not usable:
            raise InputError("the URL must look like http://localhost:8000/v1")
        self._path = parts.path.rstrip("/") or "/v1"
        self.origin = parts.scheme, parts.hostname, parts.port or _PORTS[parts.scheme]
        self.base = f"{parts.scheme}://{parts.netloc}{self._path}"
        self.name = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{self._path}"
        """The base without a user's name and password."""
        self.query = dict(parse_qsl(parts.query, keep_blank_values=True))
        self.is_openai = f".{parts.hostname}".endswith(f".{_OPENAI}")  # Each region has a subdomain.

    def owns_environment(self) -> bool:
        """Whether this is OpenAI or `OPENAI_BASE_URL`. The path counts, since a gateway has one for each tenant."""
        scheme, _, port = self.origin
        if self.is_openai and (scheme, port) == ("https", 443):
            return True
        with suppress(InputError):
            named = Address(None)
            return (named.origin, named._path) == (self.origin, self._path)
        return False
