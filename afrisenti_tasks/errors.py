"""The package's exception class and the formatting of its messages."""

import sys
from collections.abc import Iterable
from functools import cache
from types import TracebackType

_PREVIEW_VALUE_COUNT = 3
_PREVIEW_VALUE_LENGTH = 40


class AfriSentiError(Exception):
    """Invalid input or missing data. The message is one line that names the cause."""


class GenerationRequiredError(AfriSentiError):
    """The backend, template or prompt cannot be scored by likelihood, but a `gen` task can run."""


def print_error(error: BaseException) -> None:
    """Print `error` to standard error as one line, without a traceback."""
    message = str(error)
    if isinstance(error, OSError) and error.filename:
        message = f"{error.filename}: {error.strerror}."
    print("afrisenti:", *message.splitlines(), file=sys.stderr)


@cache
def install_exception_hook() -> None:
    """Print an uncaught `AfriSentiError` as one line. `lm_eval` has no handler of its own."""
    previous_hook = sys.excepthook

    def handle_exception(
        error_type: type[BaseException], error: BaseException, traceback: TracebackType | None
    ) -> None:
        if isinstance(error, AfriSentiError):
            print_error(error)
        else:
            previous_hook(error_type, error, traceback)

    sys.excepthook = handle_exception


def format_value_preview(values: Iterable[object]) -> str:
    """Format the first distinct `values` for an error message, and count the remainder."""
    distinct_values = list(dict.fromkeys(map(str, values)))
    preview = ", ".join(
        repr(value if len(value) <= _PREVIEW_VALUE_LENGTH else value[:_PREVIEW_VALUE_LENGTH] + "…")
        for value in distinct_values[:_PREVIEW_VALUE_COUNT]
    )
    omitted_count = len(distinct_values) - _PREVIEW_VALUE_COUNT
    return f"{preview} and {omitted_count:,} more" if omitted_count > 0 else preview
