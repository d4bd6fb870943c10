"""Carries out the file operations in its arguments, and prints what each gave."""

import ctypes
import errno
import os
import shutil
import sys


def write(path, flags, text, offset=0):
    descriptor = os.open(path, flags | os.O_WRONLY | os.O_NONBLOCK, 0o666)
    os.pwrite(descriptor, text.encode(), offset)
    os.close(descriptor)


def read(path):
    descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    return os.read(descriptor, 50)


def save(path, text):
    write(path + ".tmp", os.O_CREAT | os.O_TRUNC, text)
    os.rename(path + ".tmp", path)


def exchange(path, other):
    here, flag = -100, 2  # AT_FDCWD, RENAME_EXCHANGE
    if ctypes.CDLL(None, use_errno=True).renameat2(here, path.encode(), here, other.encode(), flag):
        raise OSError(ctypes.get_errno(), path)


def remove_tree(path):
    if os.path.islink(path) or not os.path.isdir(path):
        return os.unlink(path)
    shutil.rmtree(path, ignore_errors=True)


OPERATIONS = {
    "write": lambda path, _, n: write(path, os.O_CREAT | os.O_TRUNC, str(n)),
    "append": lambda path, _, n: write(path, os.O_CREAT | os.O_APPEND, str(n)),
    "poke": lambda path, _, n: write(path, 0, "x", n * 3000),
    "open": lambda path, _, n: write(path, 0, ""),
    "save": lambda path, _, n: save(path, str(n)),
    "truncate": lambda path, _, n: os.truncate(path, n + 2),
    "mkdir": lambda path, _, n: os.makedirs(path),
    "fifo": lambda path, _, n: os.mkfifo(path),
    "symlink": lambda path, other, n: os.symlink(other, path),
    "link": lambda path, other, n: os.link(path, other, follow_symlinks=False),
    "rename": lambda path, other, n: os.rename(path, other),
    "exchange": lambda path, other, n: exchange(path, other),
    "unlink": lambda path, _, n: os.unlink(path),
    "rmdir": lambda path, _, n: os.rmdir(path),
    "rmtree": lambda path, _, n: remove_tree(path),
    "chmod": lambda path, _, n: os.chmod(
        path, [0o700, 0o755, 0o555, 0o2775 if os.path.isdir(path) else 0o640][n]
    ),
    "utime": lambda path, _, n: os.utime(path, (n, n), follow_symlinks=False),
    "setattr": lambda path, _, n: os.setxattr(path, "user.a", bytes([n])),
    "removeattr": lambda path, _, n: os.removexattr(path, "user.a"),
    "read": lambda path, _, n: read(path),
    "list": lambda path, _, n: sorted(os.listdir(path)),
}


def choose(path):
    """`@N` is the Nth entry that exists, and `@N/x` a name in the Nth directory."""
    if not path.startswith("@"):
        return path
    index, _, name = path[1:].partition("/")
    found = [(top, directories + files) for top, directories, files in os.walk(".")]
    paths = sorted(f"{top}/{entry}" for top, entries in found for entry in ([name] if name else entries))
    return paths[int(index) % len(paths)][2:] if paths else "a"


for operation in sys.argv[1:]:
    name, path, other, number = operation.split(":")
    path, other = choose(path), choose(other)
    operation = f"{name}:{path}:{other}:{number}"
    try:
        print(operation, OPERATIONS[name](path, other, int(number)))
    except OSError as error:
        print(operation, errno.errorcode[error.errno])
