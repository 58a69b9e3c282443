"""Writes the parts of a report as Markdown."""

import re
from collections.abc import Iterable, Sequence
from urllib.parse import quote

from benchmark._statistics import Estimate


def escape(text: str) -> str:
    return re.sub(r"[\\`*_|<>\[\]&$~]", r"\\\g<0>", text)


def format_cells(cells: Iterable[str]) -> str:
    return f"| {' | '.join(cells)} |"


def format_table(header: Sequence[str], rows: Iterable[str]) -> str:
    return "\n".join([format_cells(header), "|---" * len(header) + "|", *rows])


def format_image(title: str, name: str) -> str:
    return f"![{escape(title)}]({quote(name)}.png)"


def format_interval(estimate: Estimate, digits: int = 1) -> str:
    return " to ".join(f"{end:,.{digits}f}" for end in estimate.interval or ())
