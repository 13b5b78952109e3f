"""The same methods over HTTP: vLLM, llama-server and hosted APIs."""

from .client import Client
from .runner import Remote

__all__ = ["Client", "Remote"]
