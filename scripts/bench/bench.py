"""The contenders, and one piece of work measured under each."""

import json
import os
import shutil
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from . import fixtures
from .measure import Figures, Pace, Sampler, medians
from .process import call, require, shell
from .table import BUBBLEWRAP, NATIVE, PREVIEWEXEC, SANDLOCK

EVERYONE = (NATIVE, PREVIEWEXEC, BUBBLEWRAP, SANDLOCK)
ESCALATED = 122
MARKER = ".throwaway"


@dataclass(frozen=True)
class Work:
    """A command, and how to tell that it did its job."""

    workspace: Path
    argv: Sequence[str]
    prepare: Callable[[], object] = lambda: None
    printed: Callable[[bytes], bool] = lambda _: True
    landed: Callable[[], bool] = lambda: True
    options: Sequence[str] = ()
    synced: bool = False
    """Start with nothing left to write back."""


def small_write(workspace: Path, name: str = "note.txt", options: Sequence[str] = ()) -> Work:
    """Replaces a file's contents with a line."""
    note = workspace / name
    return Work(
        workspace,
        shell(f"echo new > {name}"),
        prepare=lambda: overwrite(note, b"old\n"),
        landed=lambda: note.read_bytes() == b"new\n",
        options=options,
    )


def overwrite(path: Path, contents: bytes) -> None:
    """ext4 flushes a file that was truncated and rewritten, which would slow the next sample."""
    path.unlink(missing_ok=True)
    path.write_bytes(contents)


def create_files(workspace: Path, files: int) -> Work:
    """Makes empty files, a thousand to a directory."""
    program = (
        "import os\n"
        f"for n in range({files}):\n"
        "    if n % 1000 == 0: os.makedirs(f'many/{n // 1000}')\n"
        "    os.close(os.open(f'many/{n // 1000}/{n}', os.O_CREAT | os.O_WRONLY, 0o644))"
    )
    many = workspace / "many"
    return Work(
        workspace,
        ["python3", "-c", program],
        prepare=lambda: fixtures.remove(many),
        landed=lambda: sum(len(names) for _, _, names in os.walk(many)) == files,
    )


def unpack(workspace: Path, entries: int) -> Work:
    archive, exactly = fixtures.archive(entries)
    tree = workspace / "tree"
    return Work(
        workspace,
        ["tar", "-xf", str(archive)],
        prepare=lambda: fixtures.remove(tree),
        synced=True,
        landed=lambda: fixtures.count_entries(tree) == exactly,
    )


def remove_unpacked(workspace: Path, entries: int, synced: bool = False) -> Work:
    """A native removal is quickest while the files have not been written to the disk."""
    archive, _ = fixtures.archive(entries)
    return Work(
        workspace,
        ["rm", "-rf", "tree"],
        prepare=lambda: call(["tar", "-xf", str(archive)]),
        landed=lambda: not (workspace / "tree").exists(),
        synced=synced,
    )


@dataclass(frozen=True)
class Bench:
    binary: str
    scale: float = 1

    def size(self, full: int) -> int:
        return max(2, round(full * self.scale))

    def medians(self, samplers: Mapping[str, Sampler], pace: Pace) -> Figures:
        rounds = max(1, round(pace.rounds * min(1, self.scale)))
        return medians(samplers, Pace(rounds, pace.batch, pace.seconds, pace.warm_up))

    def wrap(self, contender: str, work: Work) -> list[str]:
        here = str(work.workspace)
        if contender == NATIVE:
            return list(work.argv)
        if contender == PREVIEWEXEC:
            wrapper = [self.binary, *work.options]
        elif contender == BUBBLEWRAP:
            wrapper = [program("bwrap"), "--unshare-all", "--die-with-parent", "--ro-bind", "/", "/"]
            wrapper += ["--dev", "/dev", "--proc", "/proc", "--tmpfs", "/tmp"]
            wrapper += ["--overlay-src", here, "--tmp-overlay", here, "--chdir", here]
        else:
            wrapper = [program("sandlock"), "run", "-r", "/", "-w", "/tmp", "-w", "/dev/null"]
            wrapper += ["-w", here, "--workdir", here]
        return [*wrapper, "--", *work.argv]

    def sampler(self, contender: str, work: Work, prefix: Sequence[str] = ()) -> Sampler:
        argv = [*prefix, *self.wrap(contender, work)]

        def sample() -> float:
            os.chdir(work.workspace)
            work.prepare()
            if work.synced:
                os.sync()
            finished = call(argv)
            require(work.printed(finished.output), f"wrong output: {finished.output[-400:]!r}")
            # bubblewrap's overlay is thrown away, so there the exit status has to do.
            require(contender == BUBBLEWRAP or work.landed(), "the changes did not land")
            return finished.seconds

        return sample

    def compare(self, work: Work, pace: Pace, contenders: Sequence[str] = EVERYONE) -> Figures:
        return self.medians({name: self.sampler(name, work) for name in contenders}, pace)

    def report(self, work: Work, expect: int = 0) -> dict[str, Any]:
        """Runs the work once, untimed, for its report."""
        file = Path.home() / "report.json"
        os.chdir(work.workspace)
        work.prepare()
        call([self.binary, "--report", str(file), *work.options, "--", *work.argv], expect=expect)
        report: dict[str, Any] = json.loads(file.read_bytes())
        return report

    def require_route(self, work: Work, route: str) -> None:
        taken = self.report(work)["route"]
        require(taken == route, f"{work.argv} took the {taken} route, not the {route} route")


def program(name: str) -> str:
    """Found ahead of time, so that no contender pays for a search of PATH."""
    path = shutil.which(name)
    require(path, f"{name} is not installed")
    return str(path)


def with_state(name: str, sampler: Sampler) -> Sampler:
    """The sampler, with a state directory apart from the usual one."""

    def sample() -> float:
        os.environ["XDG_STATE_HOME"] = str(Path.home() / name)
        try:
            return sampler()
        finally:
            del os.environ["XDG_STATE_HOME"]

    return sample


def reset_home() -> None:
    """Drops all but the fixtures, so that no row inherits another's receipts or undo store."""
    home = Path.home()
    if not (home / MARKER).exists():
        sys.exit(f"{home} is not a throwaway home: use scripts/benchmark or scripts/soak")
    os.chdir(home)
    for entry in home.iterdir():
        if entry.name not in ("fixtures", MARKER):
            fixtures.remove(entry)
    (home / ".gitconfig").write_text("[user]\nname = bench\nemail = bench@example.invalid\n")
    os.sync()
