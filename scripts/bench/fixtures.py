"""Generated inputs. Each is made once and kept, since the largest take longer than their rows."""

import os
import random
from collections.abc import Callable
from pathlib import Path

from .process import call, shell

NEEDLE = "needle_in_the_tree"
FILES_PER_DIRECTORY = 16
MODULES = 24


def cached(name: str, make: Callable[[Path], None]) -> Path:
    """A directory in the home that `make` has filled, in this run or an earlier one."""
    directory = Path.home() / "fixtures" / name
    finished = directory.with_name(f"{name}.made")
    if not finished.exists():
        remove(directory)
        directory.mkdir(parents=True)
        make(directory)
        os.sync()
        finished.touch()
    return directory


def scratch(name: str) -> Path:
    """An empty workspace."""
    directory = Path.home() / "scratch" / name
    remove(directory)
    directory.mkdir(parents=True)
    return directory


def remove(path: Path) -> None:
    """Innermost directories go first and together, since a disk may take 1 ms to discard each file."""
    if path.exists():
        # An overlay's work directory has mode 000.
        leaves = 'find "$0" -type d -links 2 -print0 | xargs -0r -P32 -n8 rm -rf'
        rest = 'rm -rf "$0" || { chmod -R u+rwx "$0" && rm -rf "$0"; }'
        call(["sh", "-c", f"{leaves}; {rest}", str(path)])


def count_entries(root: Path) -> int:
    return sum(len(directories) + len(files) for _, directories, files in os.walk(root))


def write_tree(root: Path, files: int, *, empty: bool = False) -> None:
    """Source-like files of 0.3 to 7 kB, three levels deep. One in a hundred holds NEEDLE."""
    chance = random.Random(files)
    lines = [f"    let value_{n} = compute({chance.getrandbits(48)});\n" for n in range(1000)]
    for n in range(files):
        group = n // FILES_PER_DIRECTORY
        directory = root / f"package{group // 30}" / f"module{group % 30}"
        if n % FILES_PER_DIRECTORY == 0:
            directory.mkdir(parents=True)
        text = "" if empty else "".join(chance.choices(lines, k=chance.randint(7, 150)))
        (directory / f"file{n}.rs").write_text(text + (NEEDLE if n % 100 == 0 else ""))


def repository(files: int) -> Path:
    """A committed tree with one untracked file."""

    def make(root: Path) -> None:
        write_tree(root, files)
        os.chdir(root)
        # Without the pause git would distrust the index's newest entries and read those files.
        call(shell("git init -q; sleep 1; git add .; git -c gc.auto=0 commit -qm files"))
        (root / "untracked").touch()

    return cached(f"repository-{files}", make)


def wide_tree(files: int) -> Path:
    return cached(f"tree-{files}", lambda root: write_tree(root, files, empty=True))


def archive(entries: int) -> tuple[Path, int]:
    """A tar file of about so many entries under `tree`, and their exact number."""

    def make(root: Path) -> None:
        write_tree(root / "tree", entries * FILES_PER_DIRECTORY // (FILES_PER_DIRECTORY + 1))
        (root / "entries").write_text(str(count_entries(root / "tree")))
        call(["tar", "-C", str(root), "-cf", str(root / "tree.tar"), "tree"])
        remove(root / "tree")

    root = cached(f"archive-{entries}", make)
    return root / "tree.tar", int((root / "entries").read_text())


def large_file(megabytes: int) -> Path:
    def make(root: Path) -> None:
        block = random.Random(0).randbytes(1 << 20)
        with (root / "large.log").open("wb") as file:
            file.writelines(block for _ in range(megabytes))

    return cached(f"file-{megabytes}", make) / "large.log"


def cargo_project(functions: int) -> Path:
    """A binary and a library crate for each of eight parts, with no outside dependency."""
    root = scratch("cargo")
    parts = [f"part{n}" for n in range(8)]

    def crate(directory: Path, name: str, file: str, source: str, manifest: str = "") -> None:
        (directory / "src").mkdir(parents=True)
        (directory / "src" / file).write_text(source)
        package = f'[package]\nname = "{name}"\nversion = "0.1.0"\nedition = "2021"\n'
        (directory / "Cargo.toml").write_text(package + manifest)

    for part in parts:
        source = "".join(
            f"pub fn f{n}(text: &str) -> usize {{ text.split(' ').map(|word| (word.len() + {n}, word))"
            ".collect::<std::collections::BTreeMap<_, _>>().len() }\n"
            for n in range(functions)
        )
        crate(root / part, part, "lib.rs", source)
    total = " + ".join(f'{part}::f0("a")' for part in parts)
    dependencies = "".join(f'{part} = {{ path = "{part}" }}\n' for part in parts)
    main = f'fn main() {{ println!("{{}}", {total}); }}\n'
    crate(root, "app", "main.rs", main, f"[workspace]\n[dependencies]\n{dependencies}")
    return root


def c_project(functions: int) -> Path:
    root = scratch("c")
    headers = "".join(f"#include <{name}.h>\n" for name in ("stdio", "stdlib", "string", "math"))
    for module in range(MODULES):
        source = "".join(
            f"int f{module}_{n}(const char *text) {{ int sum = {n};"
            " for (size_t i = 0; i < strlen(text); i++) sum = sum * 31 + text[i] % (i + 1);"
            ' return printf("%d", sum); }\n'
            for n in range(functions)
        )
        (root / f"module{module}.c").write_text(headers + source)
    (root / "app.c").write_text('#include <stdio.h>\nint main(void) { puts("built"); }\n')
    rules = "CFLAGS = -O2\napp: $(patsubst %.c,%.o,$(wildcard *.c))\nclean:\n\trm -f app *.o\n"
    (root / "Makefile").write_text(rules)
    return root


def python_project(tests: int) -> Path:
    """Unit tests that compute, and that write and read a temporary file."""
    root = scratch("python")
    test = """
    def test_{n}(self):
        records = [{{"id": i, "name": str(i * {n})}} for i in range(1000)]
        with tempfile.NamedTemporaryFile("w+") as file:
            json.dump(records, file)
            file.seek(0)
            self.assertEqual(json.load(file), records)
"""
    head = "import json, tempfile, unittest\n\nclass Records(unittest.TestCase):"
    for module in range(MODULES):
        body = "".join(test.format(n=n) for n in range(tests))
        (root / f"test_{module}.py").write_text(head + body)
    return root
