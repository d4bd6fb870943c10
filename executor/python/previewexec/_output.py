"""Keeps the start and the end of long output."""

MARK = b"\n[output left out]\n"


def shorten(output: bytes, limit: int) -> bytes:
    """At most `limit` bytes, with a mark where the rest was."""
    if len(output) <= limit:
        return output
    mark = MARK if limit > len(MARK) else b""
    head = (limit - len(mark)) // 2
    tail = limit - len(mark) - head
    return output[:head] + mark + output[len(output) - tail :]


class Capture:
    """Collects a stream in memory that is bounded by `limit`, if there is one."""

    def __init__(self, limit: int | None) -> None:
        self._limit = limit
        self._kept = bytearray()

    def add(self, chunk: bytes) -> None:
        self._kept += chunk
        if self._limit is not None and (excess := len(self._kept) - 2 * self._limit) > 0:
            del self._kept[self._limit : self._limit + excess]

    def contents(self) -> bytes:
        kept = bytes(self._kept)
        return kept if self._limit is None else shorten(kept, self._limit)
