"""Removal of credentials from lm-eval's log.

Reason: `simple_evaluate` logs `model_args` and `gen_kwargs`, which may hold an API key, before it
imports the backend.
Remove when: lm-eval omits credentials from these records.
"""

import logging
import re
from typing import Any

from afrisenti_tasks.utils.credentials import remove_credentials

# Records that are formatted before they are logged: the start of each, and the arguments in it.
_FORMATTED_ARGUMENTS = re.compile(
    r"\A(?:Initializing\s\S+\smodel,\swith\sarguments:|\S+:\sUsing\sgen_kwargs:|pretrained=)"
    r"(?P<arguments>.*?)(?=\sappears\sto\sbe\s|\Z)",
    re.DOTALL,
)


def install_log_filter() -> None:
    """Remove credentials from the records of `lm_eval.evaluator`. Safe to call repeatedly."""
    logging.getLogger("lm_eval.evaluator").addFilter(_redact_record)


def _redact_record(record: logging.LogRecord) -> bool:
    if isinstance(record.args, dict):
        # `logging` unpacks a lone mapping argument, and would not format an empty one.
        record.args = (remove_credentials(record.args),)
    elif record.args:
        record.args = tuple(map(remove_credentials, record.args))
    elif match := _FORMATTED_ARGUMENTS.match(message := str(record.msg)):
        words: dict[str, Any] = dict.fromkeys(re.findall(r"[\w-]+(?='?[:=])", match["arguments"]))
        words["arguments"] = match["arguments"]
        if remove_credentials(words) != words:
            record.msg = message.replace(match["arguments"], " [redacted]")
    return True
