"""Just enough of an MCP client to time the server without timing an SDK."""

import json
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from .process import require, residents

META = {
    "io.modelcontextprotocol/protocolVersion": "2026-07-28",
    "io.modelcontextprotocol/clientCapabilities": {},
}


@dataclass
class Server:
    process: subprocess.Popen[bytes]
    requests: int = 0

    def run(self, line: str) -> dict[str, Any]:
        assert self.process.stdin and self.process.stdout
        self.requests += 1
        params = {"name": "run", "arguments": {"command": line}, "_meta": META}
        request = {"jsonrpc": "2.0", "id": self.requests, "method": "tools/call", "params": params}
        self.process.stdin.write(json.dumps(request).encode() + b"\n")
        self.process.stdin.flush()
        reply = self.process.stdout.readline()
        result: dict[str, Any] = json.loads(reply or "{}").get("result", {}).get("structuredContent")
        require(result and result["outcome"] == "applied", f"the MCP server answered {reply[:400]!r}")
        return result


@contextmanager
def serving(binary: str) -> Iterator[Server]:
    with subprocess.Popen([binary, "mcp"], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        residents.add(process.pid)
        yield Server(process)
