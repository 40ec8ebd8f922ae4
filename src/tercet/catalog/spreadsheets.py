"""The cells of an Excel or OpenDocument workbook, as the text that a CSV file would have."""

import datetime
from pathlib import Path

from tercet.errors import TercetError, first_line

SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")


def _text(cell: object) -> str:
    if isinstance(cell, float):
        return f"{cell:.0f}" if cell.is_integer() else f"{cell:.6f}"  # with six decimals, none looks like thousands
    if isinstance(cell, datetime.timedelta):
        return f"{cell.total_seconds():.6f}"
    return str(cell)


def read_sheets(path: Path) -> dict[str, list[list[str]]]:
    """Each sheet's rows, from the first. Cells that were merged all have their value."""
    from python_calamine import CalamineError, CalamineWorkbook

    sheets = {}
    try:
        with CalamineWorkbook.from_path(path) as workbook:
            for name in workbook.sheet_names:
                sheet = workbook.get_sheet_by_name(name, load_merged_cells=path.suffix.lower() != ".ods")
                sheets[name] = rows = [list(map(_text, row)) for row in sheet.to_python(skip_empty_area=False)]
                for (top, left), (bottom, _) in sheet.merged_cell_ranges or ():
                    for row in (row for row in rows[top : bottom + 1] if left < len(row)):
                        row[left] = rows[top][left]
    except CalamineError as error:
        raise TercetError(f"{path} cannot be read as a workbook: {first_line(error)}. Save it as CSV.") from error
    return sheets
