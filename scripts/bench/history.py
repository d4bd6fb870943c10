"""A ledger with a long past."""

import os
from pathlib import Path

from .bench import Bench, small_write
from .process import call, require


def make_history(bench: Bench, receipts: int) -> float:
    """Spools copies of one real call's receipt, since making them all by calls would take minutes."""
    original = bench.report(small_write(Path.cwd()))["id"]
    spool = Path(os.environ["XDG_STATE_HOME"]) / "previewexec/ledger/spool"
    line = spool.read_text()
    # An odd multiplier spreads the ids as random ones are spread, with none twice.
    width = len(original)
    ids = [f"{n * 0x9E3779B97F4A7C15 % 16**width:0{width}x}" for n in range(1, receipts)]
    with spool.open("a") as file:
        file.writelines(line.replace(original, id) for id in ids)
    shown = call([bench.binary, "show", ids[-1], "--json"])
    require(ids[-1].encode() in shown.output, "the ledger did not take the receipts")
    return shown.seconds
