"""Runs one agent, by its block in docs/agents.md, in a network namespace that has only loopback. Linux only."""

import asyncio
import fcntl
import json
import os
import pickle
import re
import socket
import struct
import subprocess
import sys
import tempfile
import threading
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import uvicorn

from tokentree.server.app import create_app

from .install import install
from .model import scripted_model
from .scenario import AGENTS, BEFORE, FILE, SUMMARY, Step, steps

ROOT = Path(__file__).parents[2]
CONTEXT, PORT = 32768, 8012
_LIMITS = {"/v1/responses": "max_output_tokens", "/v1/messages": "max_tokens", "/v1/chat/completions": "max_tokens"}
_SET_FLAGS, _UP = 0x8914, 1
_MOST_REQUESTS = 40
_OFFLINE = {"LITELLM_LOCAL_MODEL_COST_MAP": "True", "AIDER_CHECK_UPDATE": "false", "AIDER_ANALYTICS": "false"}


@dataclass
class Exchange:
    route: str
    body: Any
    status: int = 0
    answer: bytes = b""
    kind: str = ""
    """That of the scenario's step, or "side", "summary" or "end". Empty if the model was not reached."""
    prompt: list[int] = field(default_factory=list)
    reply: str = ""
    stats: Any = None


@dataclass
class Session:
    exchanges: list[Exchange] = field(default_factory=list)
    files: dict[str, str] = field(default_factory=dict)
    status: int = 0
    output: str = ""


def record(name: str) -> Session:
    programs = install(name)
    with tempfile.TemporaryDirectory() as folder:
        command = ["unshare", "--map-root-user", "--net", sys.executable, "-c", f"import {__name__} as m; m.main()"]
        offline = os.environ | {"HF_HUB_OFFLINE": "1"}
        scripted_model(str, CONTEXT).close()  # Fetches the tokenizer while the hub can be reached.
        subprocess.run([*command, name, programs, folder], cwd=ROOT, env=offline, check=True)
        return pickle.loads(Path(folder, "session").read_bytes())


class Director:
    """Stands before the server to record each exchange, and behind it to give the model its lines."""

    def __init__(self, name: str, folder: Path) -> None:
        self.exchanges: list[Exchange] = []
        self._app = create_app(scripted_model(self._reply, CONTEXT), "local")
        self._steps = steps(AGENTS[name], folder)
        self._next = next(self._steps)
        self._turn = asyncio.Lock()

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        data, more = b"", True
        while more:
            message = await receive()
            data, more = data + message.get("body", b""), message.get("more_body")
        exchange = Exchange(scope["path"], json.loads(data or "null"))

        async def given() -> Any:
            return pending.pop() if pending else await receive()

        async def heard(message: Any) -> None:
            exchange.status = message.get("status", exchange.status)
            exchange.answer += message.get("body", b"")
            await send(message)

        async with self._turn:  # One at a time, so that the model knows which it answers.
            self.exchanges.append(exchange)
            if exchange.route in _LIMITS and self._step_for(exchange.body).kind == "cut":
                data = json.dumps(exchange.body | {_LIMITS[exchange.route]: 60}).encode()
            pending = [{"type": "http.request", "body": data}]
            await self._app(scope, given, heard)
            exchange.stats = scope.get("stats")

    def _step_for(self, body: Any) -> Step:
        chat = body.get("messages") or body["input"]
        has_tools = body.get("tools") or "SEARCH" in json.dumps(chat[0]) or chat[0].get("tools")
        asked = json.dumps([chat[-1], None if has_tools else chat[0]]).lower()
        done = {one.kind for one in self.exchanges}
        if ("cut" in done and SUMMARY in json.dumps(chat)) or len(self.exchanges) > _MOST_REQUESTS:
            return Step("end", "All done.")
        if "edit" in done and "summar" in asked:
            return Step("summary", f"<summary>{SUMMARY}</summary>")
        return self._next if has_tools else Step("side", "Docstrings")

    def _reply(self, prompt: list[int]) -> str:
        exchange = self.exchanges[-1]
        exchange.prompt = prompt
        exchange.kind, exchange.reply = step = self._step_for(exchange.body)
        if step is self._next:
            self._next = next(self._steps)
        return step.reply


def set_up(name: str) -> str:
    page = (ROOT / "docs/agents.md").read_text(encoding="utf-8")
    (block,) = [one for one in re.findall(r"(?s)```sh\n(.*?)\n```", page) if re.search(rf"(?m)^{name}\b", one)]
    return block


def main() -> None:
    name, programs, folder = sys.argv[1], sys.argv[2], Path(sys.argv[3])
    assert [interface for _, interface in socket.if_nameindex()] == ["lo"]
    with socket.socket() as control:
        fcntl.ioctl(control, _SET_FLAGS, struct.pack("16sH22x", b"lo", _UP))
    home, project = folder / "home", folder / "project"
    home.mkdir()
    project.mkdir()
    (project / FILE).write_text(BEFORE, encoding="utf-8")
    director = Director(name, project)
    server = uvicorn.Server(uvicorn.Config(director, log_level="error", lifespan="off", ws="none"))
    listener = socket.create_server(("127.0.0.1", PORT))
    threading.Thread(target=server.run, args=([listener],), daemon=True).start()
    for arguments in filter(None, (AGENTS[name].arguments, AGENTS[name].resume)):
        done = subprocess.run(
            ["sh", "-c", f'{set_up(name)} "$@"', name, *arguments],
            cwd=project,
            env={"PATH": f"{programs}{os.pathsep}{os.environ['PATH']}", "HOME": str(home), **_OFFLINE},
            input=AGENTS[name].typed,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=300,
        )
    files = {file.name: file.read_text(encoding="utf-8") for file in project.iterdir() if file.is_file()}
    (folder / "session").write_bytes(pickle.dumps(Session(director.exchanges, files, done.returncode, done.stdout)))
