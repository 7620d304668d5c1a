"""Reading the manual's tables."""

import re
import shlex
from pathlib import Path

ROOT = Path(__file__).parents[1]
PAGES = {path: path.read_text() for path in [ROOT / "README.md", *ROOT.glob("docs/*.md")]}
REFERENCE = PAGES[ROOT / "docs/reference.md"]


def rows_under(heading):
    """The cells of its tables' rows, less their headers."""
    start = re.search(rf"^(#+) {heading}\n", REFERENCE, re.MULTILINE)
    section = re.split(rf"\n#{{2,{len(start[1])}}} ", REFERENCE[start.end() :])[0]
    rows = re.findall(r"^\|(.*)\|\n(?!\|-)", section + "\n", re.MULTILINE)
    return [re.split(r"(?<!\\)\|", row) for row in rows if not row.startswith("-")]


def quoted_in(text):
    return re.findall(r"`([^`]+)`", text)


def names_under(heading):
    return [name for row in rows_under(heading) for name in quoted_in(row[0])]


def sweeps_in(text):
    found = re.findall(r"^ +python -m bench (.+)", text.replace("\\\n", ""), re.MULTILINE)
    commands = [[w for w in shlex.split(line, comments=True) if w != "-m"] for line in found]
    return [words for words in commands if "=" in words[0]]
