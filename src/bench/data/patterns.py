"""Paths with braces and globs, such as train-{0000..0146}.tar or */val, which select files."""

import fnmatch
import itertools
import os
import re
from collections.abc import Sequence

from bench.core.errors import InputError

_BRACES = re.compile(r"\{[^{}]*(\.\.|,)[^{}]*\}")
_GLOB = re.compile(r"[*?]|\[[^]]+\]")
_MOST_EXPANDED = 1_000_000


def split_pattern(path: str) -> tuple[str, str | None]:
    """The folder before the first brace or glob, and the rest. A path that exists is no pattern."""
    parts = path.split("/")
    for number, part in enumerate(parts):
        is_special = _BRACES.search(part) or _GLOB.search(part)
        if is_special and not os.path.lexists("/".join(parts[: number + 1])):
            return "/".join(parts[:number]), "/".join(parts[number:])
    return path, None


class Pattern:
    """It selects a file if it matches that file's path, or a folder above it."""

    def __init__(self, key: str, texts: Sequence[str]) -> None:
        """`key` is the setting that gave the texts, which count from the dataset's root."""
        self._key, self._texts = key, texts
        self._paths: dict[str, bool] = {}
        # The parts of each path that has a glob.
        self._globs: list[list[str]] = []
        for text in texts:
            for path in self._expanded(text):
                parts = [part for part in path.split("/") if part not in ("", ".")]
                if _GLOB.search(path):
                    self._globs.append(parts)
                self._paths["/".join(parts)] = bool(_GLOB.search(path))
        self._has_matched = False

    def _expanded(self, text: str) -> list[str]:
        from braceexpand import UnbalancedBracesError, braceexpand

        try:
            paths = list(itertools.islice(braceexpand(text, escape=False), _MOST_EXPANDED + 1))
        except UnbalancedBracesError:
            raise InputError(f"{self._key}: the braces in {text} do not pair up.") from None
        if len(paths) > _MOST_EXPANDED:
            raise InputError(f"{self._key}: {text} names too many files. Use * in their place.")
        return paths

    def match(self, name: str) -> str | None:
        """The start of the file's name that it matches: a folder, or all of it."""
        parts = name.split("/")
        for length in range(len(parts) + 1):
            start = "/".join(parts[:length])
            if start in self._paths:
                self._paths[start] = self._has_matched = True
                return start
            if any(_matches(glob, parts[:length]) for glob in self._globs):
                self._has_matched = True
                return start
        return None

    def check_all_found(self, root: str, what: str) -> None:
        """Call it once every file has been matched. A shard missing from a range is an error."""
        if not self._has_matched:
            raise InputError(
                f"{self._key}: there are no {what} at {' or '.join(self._texts)} in {root}. "
                "Check the spelling, and the number of digits in a range."
            )
        if missing := [path for path, is_found in self._paths.items() if not is_found]:
            more = f", nor {len(missing) - 1} more of the paths that it names" * (len(missing) > 1)
            raise InputError(
                f"{self._key}: {root} has no {missing[0]}{more}. Fetch what is missing, or narrow "
                "the range."
            )


def _matches(glob: list[str], parts: list[str]) -> bool:
    if not glob or not parts:
        return not glob and not parts
    if glob[0] == "**":
        return _matches(glob[1:], parts) or _matches(glob, parts[1:])
    return fnmatch.fnmatchcase(parts[0], glob[0]) and _matches(glob[1:], parts[1:])
