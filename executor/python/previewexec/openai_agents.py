"""The shell of the OpenAI Agents SDK: `ShellTool(executor=ShellExecutor())`."""

from agents import ShellCallOutcome, ShellCommandOutput, ShellCommandRequest, ShellResult

from ._executor import AsyncExecutor
from ._output import shorten
from ._process import COULD_NOT_RUN
from ._results import Error

NOT_RUN = b"previewexec: not run, because an earlier command was not applied\n"


class ShellExecutor:
    """Runs each of a call's commands under previewexec, until one is not applied.

    `timeout` is in seconds for each command, and holds when the model names none. `max_output` is
    in bytes for the whole call. `wait` is how many seconds a request may wait for its decision.
    """

    def __init__(
        self,
        executor: AsyncExecutor | None = None,
        *,
        timeout: float = 600,
        max_output: int = 40_000,
        wait: float | None = None,
    ) -> None:
        self._executor = executor or AsyncExecutor()
        self._timeout = timeout
        self._max_output = max_output
        self._wait = wait

    async def __call__(self, request: ShellCommandRequest) -> ShellResult:
        action = request.data.action
        timeout = action.timeout_ms / 1000 if action.timeout_ms else self._timeout
        # The SDK cuts from the end, where the verdict is, so the output is made to fit here.
        room = min(self._max_output, action.max_output_length or self._max_output)
        outputs: list[ShellCommandOutput] = []
        applied = True
        for command in action.commands:
            share = room // (len(action.commands) - len(outputs))
            stdout, stderr, outcome = b"", NOT_RUN, ShellCallOutcome("exit", COULD_NOT_RUN)
            if applied:
                applied, stdout, stderr, outcome = await self._run(command, timeout, share)
            stderr = shorten(stderr, max(share * 3 // 4, share - len(stdout)))
            stdout = shorten(stdout, share - len(stderr))
            room -= len(stdout) + len(stderr)
            texts = stdout.decode(errors="replace"), stderr.decode(errors="replace")
            outputs.append(ShellCommandOutput(*texts, outcome, command))
        return ShellResult(outputs, action.max_output_length)

    async def _run(
        self, command: str, timeout: float, max_output: int
    ) -> tuple[bool, bytes, bytes, ShellCallOutcome]:
        try:
            result = await self._executor.run(
                command, timeout=timeout, wait=self._wait, max_output=max_output
            )
        except Error as error:
            return False, b"", str(error).encode(), ShellCallOutcome("exit", error.returncode)
        timed_out = result.outcome == "timeout"
        outcome = ShellCallOutcome("timeout") if timed_out else ShellCallOutcome("exit", result.returncode)
        return result.applied, result.stdout_bytes, result.stderr_bytes, outcome
