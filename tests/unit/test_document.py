"""Any document renders in every medium, and its text stays text."""

from html.parser import HTMLParser
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

from bench.report import html, markdown
from bench.report.console import print_document
from bench.report.document import (
    Answer,
    Command,
    Group,
    Heading,
    Items,
    Remark,
    Section,
    Table,
    Text,
    Verdict,
)

ODD = "<img src=x> [red]*a*[/red] | `b` :smile: &amp;"
TYPED = f"{ODD}\x1b[31m"
# Each block, and how often it holds the text.
BLOCKS = [
    (Heading(TYPED), 1),
    (Answer([TYPED, TYPED]), 2),
    (Text(TYPED), 1),
    (Items([TYPED, TYPED], TYPED), 3),
    (Table([TYPED, "verdict"], rows=[(TYPED, Verdict(TYPED))]), 3),
    (Command(TYPED, TYPED), 2),
    (Remark(TYPED, TYPED), 2),
    (Section(TYPED, [Group([Text(TYPED)])]), 2),
]


def text_of(page):
    parser, texts = HTMLParser(), []
    parser.handle_data = texts.append
    parser.feed(page)
    return "".join(texts)


@pytest.mark.parametrize(("block", "count"), BLOCKS)
def test_text_stays_text(capsys, block, count):
    print_document([block])
    from_markdown = MarkdownIt("commonmark").enable("table").render(markdown.render([block]))
    page = html.render("title", [block])
    for shown in (capsys.readouterr().out, text_of(from_markdown), text_of(page)):
        assert shown.count(ODD) == count and "\x1b" not in shown


def test_empty_blocks_are_left_out_with_their_headings(capsys):
    empty = [Text(""), Items([], "unseen"), Table(["unseen"]), Answer([]), Group([Text("")])]
    blocks = [Text("a"), *empty, Section("unseen", empty), Group([Text("b"), *empty, Text("c")])]
    print_document(blocks)
    assert capsys.readouterr().out == "a\n\nb\nc\n"
    assert markdown.render(blocks) == "a\n\nb\nc"
    assert "unseen" not in html.render("title", blocks)


def test_the_end_of_a_log_is_shown_where_there_is_room(capsys):
    remark = Remark("Failed: a.", "It crashed.", "last words", Path("log.txt"))
    print_document([remark])
    lines = ["Failed: a.", "  It crashed.", "  The end of log.txt:", "    last words"]
    assert capsys.readouterr().out.splitlines() == lines
    assert "<pre>last words</pre>" in html.render("title", [remark])
    assert markdown.render([remark]) == "- Failed: a. It crashed."
