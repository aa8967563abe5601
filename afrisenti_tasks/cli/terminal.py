"""Printing of a command's results."""

import json
from collections.abc import Iterable

from rich import box
from rich.console import Console
from rich.table import Table


def print_tables(
    tables: Iterable[tuple[str, list[str], list[list[str]]]], notes: Iterable[str]
) -> None:
    """Print `tables`, each a tuple of a title, a header and rows, and then `notes`."""
    # The width prevents rich from truncating numbers. Without markup, names are printed unchanged.
    console = Console(width=1000, markup=False, emoji=False, highlight=False)
    for title, header, rows in tables:
        table = Table(*header, box=box.SIMPLE_HEAD, show_edge=False, padding=(0, 1, 0, 0))
        for column in table.columns[1:]:
            column.justify = "right"
        for row in rows:
            table.add_row(*row)
        console.print(title, table, "", sep="\n")
    for note in notes:
        print(f"* {note}")


def print_json(value: object) -> None:
    """Print `value` as indented JSON."""
    print(json.dumps(value, indent=2))
