"""The Python package. tests/suite/python.rs runs each class in a throwaway home."""

import asyncio
import os
import subprocess
import tempfile
import unittest
from pathlib import Path

from previewexec import AsyncExecutor, Error, Executor, Hop


class InWorkspace:
    def setUp(self):
        self.workspace = Path(tempfile.mkdtemp(dir=Path.home()))
        self.outside = Path(tempfile.mkdtemp(dir=os.environ["OUT"]))
        (self.workspace / "link").symlink_to(self.outside)


class Blocking(InWorkspace, unittest.TestCase):
    def setUp(self):
        super().setUp()
        self.executor = Executor(self.workspace)

    def test_a_line_within_bounds_is_applied(self):
        result = self.executor.run("cat > file; echo out; echo err >&2; exit 122", input="héllo")
        self.assertEqual((result.applied, result.returncode, result.request), (True, 122, None))
        self.assertEqual((result.stdout, result.stderr), ("out\n", "err\n"))
        self.assertEqual((self.workspace / "file").read_text(), "héllo")
        changes = [(effect.kind, effect.path) for effect in result.changes]
        self.assertEqual(changes, [("create", str(self.workspace / "file"))])
        self.executor.undo(result.id)
        self.assertFalse((self.workspace / "file").exists())

    def test_arguments_and_output_keep_their_bytes(self):
        result = self.executor.run(["printf", r"%s\377", "--by=$(x) 'y'"])
        self.assertEqual(result.stdout_bytes, b"--by=$(x) 'y'\xff")

    def test_a_line_is_never_read_as_a_flag(self):
        self.assertIn("--live: command not found", self.executor.run("--live").stderr)

    def test_a_preview_applies_nothing(self):
        result = self.executor.preview("touch file")
        self.assertEqual((result.outcome, result.verdict, result.applied), ("previewed", "allow", False))
        self.assertFalse((self.workspace / "file").exists())

    def test_only_a_person_decides_an_escape(self):
        first, second = (self.executor.run(f"echo secret > link/{name}") for name in "ab")
        self.assertEqual((first.outcome, first.returncode, first.request.approver), ("pending", 122, "human"))
        self.assertEqual(first.changes[0].via, (Hop(str(self.workspace / "link"), str(self.outside)),))
        self.assertEqual(self.executor.pending(), [first.request, second.request])
        self.assertIn("+secret", self.executor.show(first.id))
        with self.assertRaises(Error) as refusal:
            self.executor.approve(first.id)
        self.assertEqual(refusal.exception.returncode, 121)
        self.assertEqual(os.listdir(self.outside), [])

        self.executor.approve(first.id, by="tester")
        self.executor.deny(second.id, by="tester")
        self.assertEqual((os.listdir(self.outside), self.executor.pending()), (["a"], []))

    def test_cwd_does_not_move_the_workspace(self):
        self.assertEqual(self.executor.run("touch file", cwd=self.outside).outcome, "pending")
        with self.assertRaisesRegex(ValueError, "workspace"):
            Executor().run("touch file", cwd=self.outside)
        self.assertEqual(os.listdir(self.outside), [])

    def test_check_names_the_decision(self):
        asked = ("write", "file"), ("write", "link/file"), ("read", Path.home() / ".ssh/id_rsa")
        answers = [self.executor.check(*question) for question in asked]
        self.assertEqual([answer.decision for answer in answers], ["allow", "escalate", "deny"])
        self.assertTrue(all(answer.rule for answer in answers))

    def test_a_lease_narrows_and_stays_secret(self):
        issue = ["previewexec", "lease", "issue", "worker", "--write", "src/**", "--by", "tester"]
        handle = subprocess.check_output(issue, cwd=self.workspace, text=True).strip()
        (self.workspace / "src").mkdir()
        worker = Executor(self.workspace, lease=handle)
        within = worker.run("touch src/file; env")
        self.assertEqual((within.applied, handle in within.stdout), (True, False))
        self.assertFalse(worker.run("touch file").applied)

    def test_a_timeout_applies_nothing(self):
        self.assertEqual(self.executor.run("touch file; sleep 1000", timeout=0.2).outcome, "timeout")
        self.assertFalse((self.workspace / "file").exists())

    def test_output_is_bounded(self):
        whole = self.executor.run("seq 200000").stdout
        cut = self.executor.run("seq 200000", max_output=1000).stdout
        head, tail = cut.split("\n[output left out]\n")
        self.assertEqual(len(cut), 1000)
        self.assertTrue(head and whole.startswith(head) and tail and whole.endswith(tail))

    def test_bad_input_raises_with_its_cause(self):
        policy = self.workspace / "bad.toml"
        policy.write_text("[agents.main]\nwrtie = []\n")
        with self.assertRaisesRegex(Error, "wrtie"):
            Executor(self.workspace, policy=policy).run("touch file")
        with self.assertRaisesRegex(Error, "duration"):
            self.executor.run("touch file", timeout=-1)
        with self.assertRaisesRegex(TypeError, "dry_run"):
            self.executor.run("touch file", dry_run=True)
        self.assertFalse((self.workspace / "file").exists())
        self.assertEqual(self.executor.run(["no-such-program"]).returncode, 127)


class Async(InWorkspace, unittest.IsolatedAsyncioTestCase):
    async def until(self, condition):
        async with asyncio.timeout(120):
            while not await condition():
                await asyncio.sleep(0.02)

    async def test_more_calls_wait_at_once_than_a_thread_pool_holds(self):
        executor, count = AsyncExecutor(self.workspace), min(32, os.cpu_count() + 4) + 1
        runs = [asyncio.create_task(executor.run(f"touch link/{n}", wait=600)) for n in range(count)]

        async def all_wait():
            return len(await executor.pending()) == count

        await self.until(all_wait)
        for request in await executor.pending():
            await executor.approve(request.id, by="tester")
        self.assertTrue(all(result.applied for result in await asyncio.gather(*runs)))
        self.assertEqual(len(os.listdir(self.outside)), count)

    async def test_cancelling_ends_the_command_with_nothing_applied(self):
        name = f"{self.workspace}/sleeper"
        run = asyncio.create_task(AsyncExecutor(self.workspace).run(f"touch file; exec -a {name} sleep 1000"))

        async def runs(expected):
            return (
                subprocess.run(["pgrep", "-f", f"^{name}"], capture_output=True).returncode == 0
            ) == expected

        await self.until(lambda: runs(True))
        run.cancel()
        with self.assertRaises(asyncio.CancelledError):
            await run
        await self.until(lambda: runs(False))
        self.assertFalse((self.workspace / "file").exists())
