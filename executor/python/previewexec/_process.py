"""One previewexec process that runs a command."""

import functools
import importlib.metadata
import json
import os
import selectors
import shutil
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress

from ._output import Capture
from ._results import Error, Request, Result

COULD_NOT_RUN = 125


@functools.cache
def find_binary() -> str:
    """The wheel's own binary, which is not on PATH unless its environment is activated."""
    with suppress(importlib.metadata.PackageNotFoundError):
        for file in importlib.metadata.files("previewexec") or ():
            if file.name == "previewexec" and os.access(path := str(file.locate()), os.X_OK):
                return os.path.normpath(path)
    if found := shutil.which("previewexec"):
        return os.path.abspath(found)
    raise Error("the previewexec binary was not found; install the wheel, or pass binary=")


class Run:
    """Starts at once. `finish` must follow, and `kill` may come from any thread."""

    def __init__(
        self,
        binary: str,
        arguments: Sequence[str],
        cwd: str,
        env: Mapping[str, str],
        stdin: bytes | None,
        max_output: int | None,
    ) -> None:
        self._max_output = max_output
        with ExitStack() as cleanup:
            # Read through this descriptor, so that nothing put in its place is believed.
            self._report = cleanup.enter_context(tempfile.NamedTemporaryFile(suffix=".json"))
            source = subprocess.DEVNULL
            if stdin is not None:
                file = cleanup.enter_context(tempfile.TemporaryFile())
                file.write(stdin)
                file.seek(0)
                source = file.fileno()
            # In its own session it has no terminal, so it never prompts.
            process = subprocess.Popen(
                [binary, f"--report={self._report.name}", *arguments],
                cwd=cwd,
                env=env,
                stdin=source,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                start_new_session=True,
            )
            self._process = cleanup.enter_context(process)
            cleanup.callback(self.kill)
            self._cleanup = cleanup.pop_all()

    def kill(self) -> None:
        """SIGTERM would only be passed to the command, whose half-done work would be applied."""
        self._process.kill()

    def finish(self) -> Result:
        with self._cleanup:
            stdout, stderr = self._read_output()
            returncode = self._process.wait()
            written = self._report.read()
        if returncode < 0 and not written:
            raise Error(f"previewexec was ended by signal {-returncode}", 128 - returncode)
        report = json.loads(written) if written else None
        if report is None or (report["outcome"] == "error" and returncode == COULD_NOT_RUN):
            raise Error(stderr.decode(errors="replace").strip(), returncode)
        request = report["request"]
        return Result(
            id=report["id"],
            returncode=returncode if returncode >= 0 else 128 - returncode,
            verdict=report["verdict"],
            outcome=report["outcome"],
            request=Request(request["id"], request["approver"]) if request else None,
            stdout_bytes=stdout,
            stderr_bytes=stderr,
            report=report,
        )

    def _read_output(self) -> tuple[bytes, bytes]:
        stdout, stderr = Capture(self._max_output), Capture(self._max_output)
        assert self._process.stdout and self._process.stderr
        with selectors.PollSelector() as selector:
            selector.register(self._process.stdout, selectors.EVENT_READ, stdout)
            selector.register(self._process.stderr, selectors.EVENT_READ, stderr)
            while selector.get_map():
                for key, _ in selector.select():
                    if chunk := os.read(key.fd, 1 << 16):
                        key.data.add(chunk)
                    else:
                        selector.unregister(key.fd)
        return stdout.contents(), stderr.contents()
