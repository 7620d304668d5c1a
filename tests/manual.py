"""Reading the manual's tables."""

import re
import shlex
from pathlib import Path

ROOT = Path(__file__).parents[1]
PAGES = {path: path.read_text() for path in [ROOT / "README.md", *ROOT.glob("docs/**/*.md")]}
_OF_NAMES = ("keys", "metrics", "warnings")
REFERENCE = "\n".join(PAGES[ROOT / f"docs/reference/{name}.md"] for name in _OF_NAMES)


def rows_under(heading):
    """The cells of its tables' rows, less their headers."""
    start = re.search(rf"^(#+) {heading}\n", REFERENCE, re.MULTILINE)
    section = re.split(rf"\n#{{1,{len(start[1])}}} ", REFERENCE[start.end() :])[0]
    rows = re.findall(r"^\|(.*)\|\n(?!\|-)", section + "\n", re.MULTILINE)
    return [re.split(r"(?<!\\)\|", row) for row in rows if not row.startswith("-")]


def quoted_in(text):
    return re.findall(r"`([^`]+)`", text)


def names_under(heading):
    return [name for row in rows_under(heading) for name in quoted_in(row[0])]


def commands_in(text):
    """Those that are indented by four spaces or more, as the words after `python -m bench`."""
    found = re.findall(r"^ {4,}python -m bench (.+)", text.replace("\\\n", ""), re.MULTILINE)
    return [shlex.split(line, comments=True) for line in found]


def sweeps_in(text):
    commands = [[word for word in words if word != "-m"] for words in commands_in(text)]
    return [words for words in commands if "=" in words[0]]
