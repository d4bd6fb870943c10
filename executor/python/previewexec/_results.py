"""What previewexec answers, as types."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

Decision = Literal["allow", "escalate", "deny"]
Outcome = Literal["applied", "previewed", "pending", "denied", "conflict", "timeout", "error"]

CHANGE_KINDS = frozenset({"create", "modify", "delete", "rename", "metadata", "symlink"})


class Error(Exception):
    """previewexec could not do what was asked, or refused. The text has the cause and next step."""

    def __init__(self, message: str, returncode: int = 125) -> None:
        super().__init__(message)
        self.returncode = returncode


@dataclass(frozen=True)
class Hop:
    """A symbolic link on the way to a real path."""

    link: str
    target: str


@dataclass(frozen=True)
class Effect:
    """One thing that a command did or tried."""

    kind: str
    decision: Decision
    rule: str
    path: str | None
    renamed_from: str | None
    target: str | None
    via: tuple[Hop, ...]
    host: str | None
    port: int | None

    @classmethod
    def from_report(cls, entry: dict[str, Any]) -> "Effect":
        return cls(
            kind=entry["kind"],
            decision=entry["decision"],
            rule=entry["rule"],
            path=entry.get("path"),
            renamed_from=entry.get("from"),
            target=entry.get("target"),
            via=tuple(Hop(hop["link"], hop["target"]) for hop in entry.get("via", ())),
            host=entry.get("host"),
            port=entry.get("port"),
        )


@dataclass(frozen=True)
class Request:
    """A request that waits for `approver`, an agent's name or "human"."""

    id: str
    approver: str


@dataclass(frozen=True)
class Check:
    """What the policy says of one access, and the rule that says so."""

    decision: Decision
    rule: str


@dataclass(frozen=True)
class Result:
    """One run. A command may itself exit 121 to 124, so `outcome` is what tells if it was applied."""

    id: str
    returncode: int
    verdict: Decision
    outcome: Outcome
    request: Request | None
    stdout_bytes: bytes
    stderr_bytes: bytes
    report: dict[str, Any] = field(repr=False)
    """The whole JSON report."""

    @property
    def applied(self) -> bool:
        return self.outcome == "applied"

    @property
    def stdout(self) -> str:
        return self.stdout_bytes.decode(errors="replace")

    @property
    def stderr(self) -> str:
        """The command's, followed by previewexec's own words if it had any."""
        return self.stderr_bytes.decode(errors="replace")

    @cached_property
    def effects(self) -> tuple[Effect, ...]:
        return tuple(map(Effect.from_report, self.report["effects"]))

    @property
    def changes(self) -> tuple[Effect, ...]:
        """The effects on files, without reads, programs and connections."""
        return tuple(effect for effect in self.effects if effect.kind in CHANGE_KINDS)
