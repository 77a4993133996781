"""CSV cells that a spreadsheet will not run."""

from typing import TypeVar

Cell = TypeVar("Cell")


def safe_cell(cell: Cell) -> Cell | str:
    """Text that would be taken for a formula gets a leading apostrophe. Numbers pass unchanged."""
    if isinstance(cell, str) and (
        cell.lstrip().startswith(("=", "+", "-", "@")) or cell.startswith(("\t", "\r"))
    ):
        return f"'{cell}"
    return cell
