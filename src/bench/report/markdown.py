"""Renders documents as Markdown, for pull requests and for a run's description in MLflow."""

import re
from collections.abc import Iterable

from bench.analysis.sweep import SweepResult
from bench.report.console import plain
from bench.report.document import (
    Answer,
    Block,
    Command,
    Group,
    Heading,
    Items,
    Remark,
    Section,
    Table,
    Text,
)
from bench.report.sweep import SweepDocument
from bench.report.wrapping import wrapped_command
from bench.sweep.store.sweep_folder import SweepFolder

# A longer line would push the rest of MLflow's page out of sight.
_COMMAND_WIDTH = 80
# Only what could be markup where it stands, so that the text reads well unrendered too.
_MARKUP = re.compile(
    r"[\\`*<>&|~$@]|\](?=[(\[:])|(?<![^\W_])_|_(?![^\W_])|^[-+#=]|(?<=^\d)[.)](?= )"
)


def as_markdown(sweep: SweepFolder, result: SweepResult) -> str:
    return render(SweepDocument(sweep, result).for_markdown()) + "\n"


def as_description(sweep: SweepFolder, result: SweepResult, most_characters: int) -> str:
    """For the sweep's run in MLflow, whose page leaves no space between a table's columns."""
    text = as_markdown(sweep, result)
    text = re.sub(r"(?m)^\| (?!--).*", lambda row: row[0].replace(" |", "&emsp; |"), text)
    if len(text) <= most_characters:
        return text
    rest = "\n\nThe rest is in the artifact report.html.\n"
    # A command that is cut short would leave its fence open.
    return text[: most_characters - len(rest)].rpartition("\n")[0].partition("\n```")[0] + rest


def render(blocks: Iterable[Block], separator: str = "\n\n") -> str:
    rendered = (_block(block) for block in blocks if block)
    return separator.join(filter(None, rendered))


def _block(block: Block) -> str:
    match block:
        case Heading(text):
            return f"### {_escaped(text)}"
        case Answer(sentences):
            return "\n\n".join([f"**{_escaped(sentences[0])}**", *map(_escaped, sentences[1:])])
        case Text(text):
            return _escaped(text)
        case Items(lines, heading):
            return _introduced(heading, "\n".join(f"- {_escaped(line)}" for line in lines))
        case Table(headings, right, rows=rows):
            rules = ["--:" if heading in right else "---" for heading in headings]
            table = [map(_escaped, headings), rules, *(map(_escaped, row) for row in rows)]
            return "\n".join(f"| {' | '.join(row)} |" for row in table)
        case Command(line, why):
            command = wrapped_command(plain(line), _COMMAND_WIDTH)
            fence = "`" * max([3, *(len(ticks) + 1 for ticks in re.findall("`+", line))])
            return _introduced(why, f"{fence}\n{command}\n{fence}")
        case Remark(heading, detail):
            return "- " + _escaped(f"{heading} {detail or ''}")
        case Group(blocks):
            return render(blocks, "\n")
        case Section(title, blocks):
            return render([Heading(title), *blocks] if title else blocks)
    return ""


def _introduced(introduction: str, markdown: str) -> str:
    return f"{_escaped(introduction + ':')}\n\n{markdown}" if introduction else markdown


def _escaped(text: str) -> str:
    return _MARKUP.sub(lambda found: f"&#{ord(found[0])};", " ".join(plain(text).split()))
