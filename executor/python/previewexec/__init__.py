"""Run an agent's commands under previewexec: preview, check, then apply or escalate."""

from ._executor import AsyncExecutor, Command, Executor, RunOptions
from ._results import Check, Decision, Effect, Error, Hop, Outcome, Request, Result

__all__ = [
    "AsyncExecutor",
    "Check",
    "Command",
    "Decision",
    "Effect",
    "Error",
    "Executor",
    "Hop",
    "Outcome",
    "Request",
    "Result",
    "RunOptions",
]
