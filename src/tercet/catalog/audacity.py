"""Audacity's exported labels: a start, an end and a text on each line, with no header and no recording's name."""

import re
from pathlib import Path

from tercet.errors import TercetError

_TIME = r"-?\d+(?:[.,]\d+)?(?:[eE][-+]?\d+)?"
_LABEL = re.compile(rf"({_TIME})\t({_TIME})(?:\t(.*))?")
UNNAMED = "event"


def as_sheet(text: str, path: Path) -> list[tuple[int, list[str]]] | None:
    """Rows with their lines, under a header; None if it is another kind of text."""
    # A line that starts with a backslash has the frequencies of the label above it.
    lines = [(number, line) for number, line in enumerate(text.split("\n"), 1) if line.strip() and line[0] != "\\"]
    rows = [(0, ["start", "end", "label"])]
    for number, line in lines:
        if not (match := _LABEL.fullmatch(line)):
            if len(rows) == 1:
                return None
            raise TercetError(
                f"{path}, line {number}: Audacity's labels have a start, an end and a text, between tabs."
            )
        start, end = (float(time.replace(",", ".")) for time in match.group(1, 2))
        if start == end:  # a point, which is taken for the second around it
            start, end = start - 0.5, end + 0.5
        rows.append((number, [f"{max(start, 0):.6f}", f"{max(end, 0):.6f}", (match[3] or "").strip() or UNNAMED]))
    return rows if lines else None
