"""Keeps the start and the end of long output."""


def shorten(output: bytes, limit: int, omitted: int = 0) -> bytes:
    """At most `limit` bytes, with a mark for what was cut here and for `omitted` earlier."""
    if len(output) <= limit and not omitted:
        return output
    total = len(output) + omitted
    room = limit - len(_mark(total))
    if room <= 0:
        return output[len(output) - limit :]
    head = room // 2
    return output[:head] + _mark(total - room) + output[len(output) - (room - head) :]


def _mark(count: int) -> bytes:
    return b"\n[%d bytes left out]\n" % count


class Capture:
    """Collects a stream in memory that is bounded by `limit`, if there is one."""

    def __init__(self, limit: int | None) -> None:
        self._limit = limit
        self._kept = bytearray()
        self._omitted = 0

    def add(self, chunk: bytes) -> None:
        self._kept += chunk
        if self._limit is not None and (excess := len(self._kept) - 2 * self._limit) > 0:
            del self._kept[self._limit : self._limit + excess]
            self._omitted += excess

    def contents(self) -> bytes:
        kept = bytes(self._kept)
        return kept if self._limit is None else shorten(kept, self._limit, self._omitted)
