"""The real OpenAI Agents SDK against a scripted model on loopback, run by tests/suite/python.rs."""

import json
import os
import re
import threading
import unittest
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

from agents import Agent, OpenAIResponsesModel, RunConfig, Runner, ShellTool
from openai import AsyncOpenAI
from test_api import InWorkspace

from previewexec import AsyncExecutor
from previewexec.openai_agents import ShellExecutor


class Model(BaseHTTPRequestHandler):
    """Asks for the server's shell action, then keeps what it is told and says "done"."""

    def do_POST(self):
        last = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["input"][-1]
        if last.get("type") == "shell_call_output":
            self.server.told = last["output"]
            text = {"type": "output_text", "text": "done", "annotations": []}
            item = {"type": "message", "id": "m", "role": "assistant", "content": [text]}
        else:
            item = {"type": "shell_call", "id": "s", "call_id": "c", "action": self.server.action}
        response = {"id": "r", "object": "response", "output": [item | {"status": "completed"}]}
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(response).encode())

    def log_message(self, *_):
        pass


class Shell(InWorkspace, unittest.IsolatedAsyncioTestCase):
    async def told(self, *commands, **limits):
        """What the model is told of one call."""
        with HTTPServer(("127.0.0.1", 0), Model) as server:
            server.action = {"commands": commands, **limits}
            threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
            async with AsyncOpenAI(base_url=f"http://127.0.0.1:{server.server_port}", api_key="x") as client:
                tool = ShellTool(executor=ShellExecutor(AsyncExecutor(self.workspace)))
                agent = Agent("coder", model=OpenAIResponsesModel("mock", client), tools=[tool])
                result = await Runner.run(agent, "work", run_config=RunConfig(tracing_disabled=True))
            server.shutdown()
        self.assertEqual(result.final_output, "done")
        return server.told

    async def test_an_edit_within_bounds_lands(self):
        told = await self.told("echo hello > file; exit 3", "cat file")
        self.assertEqual([(t["stdout"], t["outcome"]["exit_code"]) for t in told], [("", 3), ("hello\n", 0)])

    async def test_an_escape_does_not_land_and_the_model_reads_why_despite_long_output(self):
        escape, after = await self.told("seq 99999; touch link/file", "touch after", max_output_length=2000)
        self.assertEqual(escape["outcome"]["exit_code"], 122)
        self.assertRegex(escape["stderr"], r"(?s)nothing was applied.*through link.*waits for a person")
        self.assertIn("not run", after["stderr"])
        self.assertEqual((os.listdir(self.outside), os.listdir(self.workspace)), ([], ["link"]))

    async def test_a_timeout_is_told_as_one(self):
        (told,) = await self.told("touch file; sleep 1000", timeout_ms=200)
        self.assertEqual((told["outcome"]["type"], os.listdir(self.workspace)), ("timeout", ["link"]))


class Manual(unittest.TestCase):
    def test_its_examples_run(self):
        page = (Path(__file__).parents[3] / "docs/harnesses/python.md").read_text()
        names = {}
        for example in re.findall(r"```python\n(.*?)```", page, re.DOTALL):
            exec(example, names)
        self.assertEqual((Path("hello.txt").read_text(), names["agent"].name), ("hello\n", "coder"))
