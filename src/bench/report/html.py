"""Renders documents as one HTML file, which has no script and loads nothing."""

import functools
import re
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from bench.analysis.sweep import SweepResult
from bench.report.console import plain
from bench.report.document import OPEN_ROWS, Block
from bench.report.json_output import as_json
from bench.report.sweep import SweepDocument
from bench.sweep.store.sweep_folder import SweepFolder

if TYPE_CHECKING:
    from jinja2 import Environment


def as_html(sweep: SweepFolder, result: SweepResult, brief: bool = False) -> str:
    """A brief one is the answer alone, to stand inside another page."""
    from bench.report.charts import sections, style

    document = SweepDocument(sweep, result)
    with style.styled():
        if brief:
            blocks = document.for_notebook(sections.first_throughput(result))
            return render(f"Sweep {document.id}", blocks, brief=True)
        blocks = document.for_page(sections.of_cells(sweep, result), sections.of_costs(result))
        return render(document.title, blocks)


def check_readable(sweep: SweepFolder) -> None:
    """Raises whatever showing it would."""
    result = sweep.read()
    as_json(sweep, result)
    SweepDocument(sweep, result).for_page([], [])


def render(title: str, blocks: Sequence[Block], brief: bool = False) -> str:
    template = _templates().get_template("brief.html" if brief else "report.html")
    return template.render(title=title, blocks=blocks, brief=brief, open_rows=OPEN_ROWS)


@functools.cache
def _templates() -> "Environment":
    from jinja2 import Environment, FileSystemLoader, StrictUndefined
    from markupsafe import Markup

    def finalize(value: object) -> object:
        return plain(value) if isinstance(value, str) and not isinstance(value, Markup) else value

    environment = Environment(
        loader=FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=finalize,
    )
    # A ratio and its interval stay on one line.
    environment.filters["unbroken"] = lambda text: re.sub(r"(?<=×) (\[\S+) ", "\xa0\\1\xa0", text)
    return environment
