"""Fills the HTML templates with results, for the page and for a notebook."""

from collections.abc import Sequence

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from vlaprobe.assets import ASSETS
from vlaprobe.results.analysis.findings import FAILURES, METHOD
from vlaprobe.results.formatting import Row, interval, percent
from vlaprobe.results.palette import LOOKS
from vlaprobe.results.tables import outcomes
from vlaprobe.results.tables.formats import one_line, printable

_templates = Environment(
    loader=FileSystemLoader(ASSETS / "report"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
_templates.filters |= {"percent": percent, "one_line": one_line, "printable": printable}
_templates.globals |= {"looks": LOOKS, "failures": FAILURES, "method": METHOD, "interval": interval}


def fill(template: str, rows: Sequence[Row], notes: Sequence[str], **content: object) -> str:
    """Return a template filled with the main tables of these rows, and with any further `content`."""
    policies: dict[str, list[Row]] = {}
    for row in rows:
        policies.setdefault(row["policy"], []).append(row)
    tables = outcomes.outcome_tables(rows)
    return _templates.get_template(template).render(
        content, rows=rows, policies=policies, notes=notes, tables=tables
    )
