"""Resident memory of a process tree, with the pages that its members share counted once."""

import re
import time
from pathlib import Path

import psutil

from bench.host.memory import MB

# The share of a core that may go on finding which pages the trial's processes share.
_PAGE_WALK_BUDGET = 0.002


class TreeMemory:
    """Forked loader workers each report their parent's pages as their own. Finding the overlap
    walks page tables, so it is done only now and then, and the last overlap serves in between.
    """

    def __init__(self, template: int | None) -> None:
        self._template, self._overlap = template, 0
        self._has_kinds = "Pss_Anon" in _pages("self")  # since Linux 5.3
        self._measured: list[psutil.Process] = []
        self._started, self._spent = time.monotonic(), 0.0

    def megabytes(self, tree: list[psutil.Process]) -> float | None:
        try:
            resident = sum(process.memory_info().rss for process in tree)
            if len(tree) <= 1:
                return resident / MB
            if self._affordable(changed=tree != self._measured):
                began = time.process_time()
                resident, distinct = self._walk(tree)
                self._spent += time.process_time() - began
                self._overlap, self._measured = resident - distinct, tree
        except psutil.Error:  # one of them has just ended
            return None
        return max(0, resident - self._overlap) / MB if tree == self._measured else None

    def _walk(self, tree: list[psutil.Process]) -> tuple[int, int]:
        """The sum of their resident bytes, and the same with each page counted once."""
        if not self._has_kinds:
            sizes = [process.memory_full_info() for process in tree]
            return sum(s.rss for s in sizes), sum(getattr(s, "pss", s.rss) for s in sizes)
        members = [pages for process in tree if (pages := _pages(process.pid))]
        heap = sum(pages["Pss_Anon"] for pages in members)
        # What the template shares, it shares with this tree.
        if self._template and (template := _pages(self._template)):
            heap += max(0, template["Pss_Anon"] - template["Private_Dirty"])
        # Other processes map the same libraries, and must not take a share of them.
        files = [sum(pages["Pss_File"] for pages in members), *map(_file_bytes, tree)]
        shared = sum(pages["Pss_Shmem"] for pages in members)
        return sum(pages["Rss"] for pages in members), heap + max(files) + shared

    def _affordable(self, changed: bool) -> bool:
        # New processes may borrow from the next minutes, or a short trial would have no figure.
        seconds = time.monotonic() - self._started + (120 if changed else 0)
        return self._spent < _PAGE_WALK_BUDGET * seconds


def _file_bytes(process: psutil.Process) -> int:
    return _pages(process.pid, "status").get("RssFile", 0)


def _pages(pid: int | str, table: str = "smaps_rollup") -> dict[str, int]:
    """In bytes. A process that has ended has none."""
    try:
        text = Path(f"/proc/{pid}/{table}").read_text(errors="replace")
    except OSError:
        return {}
    return {name: 1024 * int(size) for name, size in re.findall(r"(\w+):\s+(\d+) kB", text)}
