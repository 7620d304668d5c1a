"""The README's commands, as words. One that is added there must be given a test."""

import re
import shlex

from manual import ROOT

_TEXT = (ROOT / "README.md").read_text()
_COMMANDS = [
    shlex.split(line, comments=True)
    for line in re.findall(r"^    python -m bench (.+)", _TEXT, re.MULTILINE)
]
SCRIPT, SCRIPT_WORKERS, SCRIPT_DIAGNOSE, SCRIPT_TUNE = _COMMANDS[:4]
HEADLINE, WORKERS, FORMATS, JOBS, CHECK, DIAGNOSE, TUNE, REPORT, COMPARE, UI, DOCTOR = _COMMANDS[4:]
