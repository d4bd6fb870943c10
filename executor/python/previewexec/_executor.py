"""The two executors, which differ only in how they wait."""

import asyncio
import json
import os
import subprocess
import threading
from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from typing import Literal, TypedDict, Unpack

from ._process import Run, find_binary
from ._results import Check, Error, Request, Result

StrPath = str | os.PathLike[str]
Command = str | Sequence[StrPath]
"""A shell line, or a program and its arguments."""

Access = Literal["read", "write", "connect", "socket", "tool", "env", "command"]

LEASE_VARIABLE = "PREVIEWEXEC_LEASE"
DENIED, ESCALATED = 121, 122


class RunOptions(TypedDict, total=False):
    cwd: StrPath | None
    """Relative to the workspace."""
    input: str | bytes | None
    """Standard input, which is otherwise empty."""
    timeout: float | None
    """Seconds until the command is ended, with nothing applied."""
    wait: float | None
    """Seconds to wait for a request's decision."""
    live: bool
    """Preview offline, check, then run again on the real files."""
    max_output: int | None
    """Keep this many bytes of each stream, from its start and its end."""


class _Identity:
    """Who calls, and where. It is fixed here, so that no argument of a call can widen it."""

    def __init__(
        self,
        workspace: StrPath | None = None,
        *,
        policy: StrPath | None = None,
        agent: str | None = None,
        lease: str | None = None,
        env: Mapping[str, str] | None = None,
        binary: StrPath | None = None,
    ) -> None:
        self._binary = find_binary() if binary is None else os.fspath(binary)
        self._directory = os.path.abspath(os.curdir if workspace is None else workspace)
        self._workspace_named = workspace is not None
        self._places = [f"--workspace={self._directory}"] if self._workspace_named else []
        self._places += [] if policy is None else [f"--policy={os.path.abspath(policy)}"]
        self._agent = [] if agent is None else [f"--agent={agent}"]
        self._env = dict(os.environ if env is None else env)
        if lease is not None:
            self._env[LEASE_VARIABLE] = lease

    def _start(self, command: Command, options: RunOptions, *flags: str) -> Run:
        if unknown := options.keys() - RunOptions.__optional_keys__:
            raise TypeError(f"unknown options: {', '.join(sorted(unknown))}")
        if options.get("cwd") is not None and not self._workspace_named:
            raise ValueError("cwd needs an executor with a workspace, or it would choose one")
        arguments = [*self._places, *self._agent, *flags]
        for flag, seconds in ("timeout", options.get("timeout")), ("wait", options.get("wait")):
            arguments += [] if seconds is None else [f"--{flag}={seconds}"]
        arguments += ["--live"] if options.get("live") else []
        arguments += (
            ["-c", command] if isinstance(command, str) else ["--", *(os.fspath(word) for word in command)]
        )
        cwd = os.path.join(self._directory, options.get("cwd") or os.curdir)
        given = options.get("input")
        stdin = given.encode() if isinstance(given, str) else given
        return Run(self._binary, arguments, cwd, self._env, stdin, options.get("max_output"))

    def _ask(self, *arguments: str, by: str | None = None, answers: Sequence[int] = (0,)) -> str:
        caller, env = self._agent, self._env
        if by is not None:
            caller, env = [f"--by={by}"], {k: v for k, v in env.items() if k != LEASE_VARIABLE}
        finished = subprocess.run(
            [self._binary, arguments[0], *self._places, *caller, *arguments[1:]],
            cwd=self._directory,
            env=env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            start_new_session=True,
            check=False,
        )
        if finished.returncode not in answers or (finished.returncode and not finished.stdout):
            raise Error(finished.stderr.strip(), finished.returncode)
        return finished.stdout

    def _check(self, access: Access, subject: StrPath) -> Check:
        question = f"--{access}={os.fspath(subject)}"
        answer = json.loads(self._ask("check", "--json", question, answers=(0, DENIED, ESCALATED)))
        return Check(answer["decision"], answer["rule"])

    def _pending(self) -> list[Request]:
        waiting = json.loads(self._ask("pending", "--json"))
        return [Request(request["id"], request["approver"]) for request in waiting]


class Executor(_Identity):
    """Runs commands under previewexec. Threads may share one."""

    def run(self, command: Command, **options: Unpack[RunOptions]) -> Result:
        """Previews and checks the command, then applies its changes or opens a request."""
        return self._start(command, options).finish()

    def preview(self, command: Command, **options: Unpack[RunOptions]) -> Result:
        """The effects and the verdict only: nothing is applied and no connection leaves."""
        return self._start(command, options, "--dry-run").finish()

    def check(self, access: Access, subject: StrPath) -> Check:
        """What the policy says of a path, a HOST:PORT, a tool's or variable's name, or a shell line."""
        return self._check(access, subject)

    def pending(self) -> list[Request]:
        """The requests that wait."""
        return self._pending()

    def show(self, id: str) -> str:
        """A run or request with its diff, for a person to read."""
        return self._ask("show", "--diff", "--", id)

    def approve(self, id: str, *, by: str | None = None) -> None:
        """Approves a request as the person `by`, or else as this executor's agent."""
        self._ask("approve", "--", id, by=by)

    def deny(self, id: str, *, by: str | None = None) -> None:
        """Refuses a request as the person `by`, or else as this executor's agent."""
        self._ask("deny", "--", id, by=by)

    def undo(self, id: str, *, by: str | None = None) -> None:
        """Takes back an applied run."""
        self._ask("undo", "--", id, by=by)


class AsyncExecutor(_Identity):
    """`Executor` for asyncio. Cancelling a run ends its command, with nothing applied."""

    async def run(self, command: Command, **options: Unpack[RunOptions]) -> Result:
        return await _finish(self._start(command, options))

    async def preview(self, command: Command, **options: Unpack[RunOptions]) -> Result:
        return await _finish(self._start(command, options, "--dry-run"))

    async def check(self, access: Access, subject: StrPath) -> Check:
        return await asyncio.to_thread(self._check, access, subject)

    async def pending(self) -> list[Request]:
        return await asyncio.to_thread(self._pending)

    async def show(self, id: str) -> str:
        return await asyncio.to_thread(self._ask, "show", "--diff", "--", id)

    async def approve(self, id: str, *, by: str | None = None) -> None:
        await asyncio.to_thread(self._ask, "approve", "--", id, by=by)

    async def deny(self, id: str, *, by: str | None = None) -> None:
        await asyncio.to_thread(self._ask, "deny", "--", id, by=by)

    async def undo(self, id: str, *, by: str | None = None) -> None:
        await asyncio.to_thread(self._ask, "undo", "--", id, by=by)


async def _finish(run: Run) -> Result:
    # A thread of its own, because long commands would fill asyncio's small shared pool.
    finished: Future[Result] = Future()
    finished.set_running_or_notify_cancel()

    def wait() -> None:
        try:
            finished.set_result(run.finish())
        except Exception as error:
            finished.set_exception(error)

    threading.Thread(target=wait, daemon=True).start()
    try:
        return await asyncio.wrap_future(finished)
    finally:
        run.kill()
