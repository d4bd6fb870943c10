"""Lets a test steer the official Python MCP client. See tests/suite/mcp/client.rs for the lines.

Usage: python drive_mcp.py REVISION elicits|silent [SERVER-ARG...]
"""

import asyncio
import json
import os
import sys

from mcp import Client, StdioServerParameters
from mcp.types import ElicitResult


def emit(**event):
    print(json.dumps(event, default=wire_form), flush=True)


def wire_form(model):
    return model.model_dump(mode="json", by_alias=True, exclude_unset=True)


async def main(revision, elicitation, *server_arguments):
    answers = asyncio.Queue()

    async def elicit(_context, params):
        emit(asked=params)
        return ElicitResult(**await answers.get())

    async def call(id, name, arguments):
        async def progress(*_):
            emit(progress=id)

        try:
            emit(id=id, result=await client.call_tool(name, arguments, progress_callback=progress))
        except Exception as error:
            emit(id=id, error=repr(error))

    async with Client(
        StdioServerParameters(command="previewexec", args=["mcp", *server_arguments], env=dict(os.environ)),
        mode="auto" if revision == "2026-07-28" else "legacy",
        elicitation_callback=elicit if elicitation == "elicits" else None,
    ) as client:
        emit(ready={"revision": client.protocol_version, "tools": (await client.list_tools()).tools})
        calls = {}
        while line := await asyncio.to_thread(sys.stdin.readline):
            order = json.loads(line)
            if "answer" in order:
                answers.put_nowait(order["answer"])
            elif "cancel" in order:
                calls[order["cancel"]].cancel()
            else:
                calls[order["id"]] = asyncio.create_task(call(**order))


asyncio.run(main(*sys.argv[1:]))
