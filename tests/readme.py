"""The README's commands, as words. One that is added there must be given a test."""

from manual import PAGES, ROOT, commands_in

_COMMANDS = commands_in(PAGES[ROOT / "README.md"])
SCRIPT, SCRIPT_WORKERS, SCRIPT_DIAGNOSE, SCRIPT_TUNE, HEADLINE, REPORT, UI, DOCTOR = _COMMANDS
