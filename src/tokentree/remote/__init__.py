"""The same methods over HTTP: vLLM, llama-server and hosted APIs."""

from .client import Client
from .runner import RemoteRunner

__all__ = ["Client", "RemoteRunner"]
