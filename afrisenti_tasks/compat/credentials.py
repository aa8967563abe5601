"""Removal of credentials from lm-eval's log and results.

Reason: `simple_evaluate` logs `model_args` and `gen_kwargs`, which may hold an API key, before it
imports the backend, and it copies both into its results.
Remove when: lm-eval omits credentials from both.
"""

import logging
import re
from functools import cache, wraps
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


@cache
def install_results_filter() -> None:
    """Remove credentials from the results of each evaluation that has a task of this plugin.

    `simple_evaluate` passes its finished results to `add_tokenizer_info`. Unlike `simple_evaluate`
    itself, that function can be replaced after a program has imported it.
    """
    from lm_eval import evaluator

    from afrisenti_tasks.compat.evaluation import parse_model_arguments

    original_add_tokenizer_info = evaluator.add_tokenizer_info

    @wraps(original_add_tokenizer_info)
    def add_tokenizer_info(results: dict[str, Any], *args: Any) -> None:
        original_add_tokenizer_info(results, *args)
        if any("identity" in config.get("metadata", {}) for config in results["configs"].values()):
            results["configs"] = remove_credentials(results["configs"])  # every task has model_args
            for key in ("model_args", "gen_kwargs"):
                settings = parse_model_arguments(results["config"].get(key))
                if (public_settings := remove_credentials(settings)) != settings:
                    results["config"][key] = public_settings

    evaluator.add_tokenizer_info = add_tokenizer_info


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
