"""The same methods over HTTP: vLLM, llama-server and hosted APIs."""

from .client import Client
from .engine import RemoteEngine

__all__ = ["Client", "RemoteEngine"]
