"""The package's exception class and the formatting of its messages."""

import re
import sys
from collections.abc import Iterable
from functools import cache
from types import TracebackType

_PREVIEW_VALUE_COUNT = 3
_PREVIEW_VALUE_LENGTH = 40
# Control characters, bidirectional overrides, and the code points that XML or UTF-8 cannot hold.
_UNPRINTABLE = re.compile(
    r"[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)


class AfriSentiError(Exception):
    """Invalid input or missing data. The message is one line that names the cause."""


class GenerationRequiredError(AfriSentiError):
    """The backend, template or prompt cannot be scored by likelihood, but a `gen` task can run."""


def escape_control_characters(text: str) -> str:
    r"""Return `text` with a space for a line break or tab, and escapes such as \x1b for ESC."""
    return _UNPRINTABLE.sub(
        lambda match: " " if match[0].isspace() else ascii(match[0])[1:-1], text
    )


def print_error(error: BaseException) -> None:
    """Print `error` to standard error as one line, without a traceback."""
    message = str(error)
    if isinstance(error, OSError) and error.filename:
        message = f"{error.filename}: {error.strerror}."
    print("afrisenti:", *map(escape_control_characters, message.splitlines()), file=sys.stderr)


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
