"""Repeated execution of one `lm_eval` command in this process, with one loaded model.

Reason: lm-eval's argument parser and output writer are private (`lm_eval._cli`), and its command
loads the model, lists the installed packages and runs git for every evaluation.
Remove when: lm-eval has a public function that runs an `EvaluatorConfig` with an `LM` instance.
"""

import argparse
import io
import logging
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from copy import deepcopy
from functools import cached_property
from pathlib import Path
from typing import Any, NoReturn
from unittest.mock import patch

import lm_eval
from lm_eval._cli.run import Run
from lm_eval.config import EvaluatorConfig
from lm_eval.utils import setup_logging

from afrisenti_tasks.compat.registration import register
from afrisenti_tasks.errors import AfriSentiError
from afrisenti_tasks.utils.credentials import remove_credentials

# These warnings only repeat an argument. The second one would print an API key.
_ARGUMENT_WARNINGS = ("Overwriting default num_fewshot", "generation_kwargs:", "--limit SHOULD")


class _ArgumentParser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise AfriSentiError(f"Invalid lm_eval arguments: {message}. See `lm_eval run --help`.")


class _RepeatedWarningFilter(logging.Filter):
    """Passes each warning once, and none of `_ARGUMENT_WARNINGS`."""

    def __init__(self) -> None:
        super().__init__()
        self._messages: set[str] = set()

    def filter(self, record: logging.LogRecord) -> bool:
        message = record.getMessage()
        is_new = message not in self._messages and not message.startswith(_ARGUMENT_WARNINGS)
        self._messages.add(message)
        return is_new


class HarnessCommand:
    """The arguments of an `lm_eval` command, and its model, which is loaded on first use."""

    def __init__(self, arguments: Sequence[str]) -> None:
        register()
        self._log_filter = _RepeatedWarningFilter()
        self._environment: dict[str, Any] = {}
        parser = _ArgumentParser(prog="lm_eval")
        Run.create(parser.add_subparsers(dest="command"))
        with _convert_errors("Invalid lm_eval arguments"), self._filter_warnings():
            self._namespace = parser.parse_args(["run", *arguments])
            # lm-eval rejects --log_samples without --output_path, and `evaluate` sets both.
            namespace = self._copy_namespace(output_path=self._namespace.output_path or ".")
            with redirect_stdout(io.StringIO()):
                self.config = EvaluatorConfig.from_cli(namespace)
            self.config.output_path = self._namespace.output_path

    @cached_property
    def backend(self) -> Any:
        """The `LM`, constructed as `simple_evaluate` constructs it."""
        from lm_eval.api.registry import get_model

        config = self.config
        options = {
            name: getattr(config, name) for name in ("batch_size", "max_batch_size", "device")
        }
        with _convert_errors(f"Cannot load --model {config.model}"), self._filter_warnings():
            return get_model(config.model).create_from_arg_obj(deepcopy(config.model_args), options)

    def reject_arguments(self, **reasons: str) -> None:
        """Raise `AfriSentiError` if the command sets an argument that is a key of `reasons`."""
        defaults = EvaluatorConfig()
        for name, reason in reasons.items():
            if (value := getattr(self.config, name)) != getattr(defaults, name):
                raise AfriSentiError(f"Remove the lm_eval argument --{name} ({value}): {reason}.")

    def load_tasks(self, metadata: dict[str, Any]) -> dict[str, Any]:
        """Load the tasks of the command by name, with `metadata` added to `--metadata`."""
        config = deepcopy(self.config)
        with _convert_errors("Invalid --tasks"), self._filter_warnings():
            manager = config.process_tasks(config.metadata | metadata)
            return dict(manager.load(config.tasks)["tasks"])

    def evaluate(
        self, output_directory: Path | None, metadata: dict[str, Any], **arguments: Any
    ) -> dict[str, Any] | None:
        """Run the command with `--log_samples`, more `metadata`, and `arguments` like `limit=6`.

        Return the results, or `None` in all but the main process. Without `output_directory` they
        include the samples. With it, lm-eval writes its files there, and only logs a failure.
        """
        from lm_eval import evaluator

        backend, standard_output, results = self.backend, sys.stdout, None

        def evaluate_loaded_model(**call: Any) -> Any:
            nonlocal results
            with redirect_stdout(standard_output):
                results = evaluator.simple_evaluate(**call | {"model": backend})
            if results is not None:
                results["config"] = remove_credentials(results["config"] | {"model": call["model"]})
                call["evaluation_tracker"].general_config_tracker.model_source = call["model"]
            return results if output_directory else None

        def add_environment(storage: dict[str, Any]) -> None:
            if output_directory and not self._environment:
                self._environment["git_hash"] = get_git_commit_hash()
                add_env_info(self._environment)
            storage.update(self._environment)

        add_env_info, get_git_commit_hash = evaluator.add_env_info, evaluator.get_git_commit_hash
        namespace = self._copy_namespace(
            # With a .json path, lm-eval adds no directory for the model.
            output_path=str(Path(output_directory or ".", "results.json")),
            log_samples=True,
            metadata=self.config.metadata | metadata,
            **arguments,
        )
        with (
            patch.object(lm_eval, "simple_evaluate", evaluate_loaded_model),
            patch.object(evaluator, "add_env_info", add_environment),
            patch.object(evaluator, "get_git_commit_hash", lambda: None),
            redirect_stdout(io.StringIO()),
            self._filter_warnings(),
        ):
            namespace.func(namespace)
        return results

    def _copy_namespace(self, **arguments: Any) -> argparse.Namespace:
        return argparse.Namespace(**deepcopy(vars(self._namespace) | arguments))

    @contextmanager
    def _filter_warnings(self) -> Iterator[None]:
        handlers = list(logging.getLogger("lm_eval").handlers)
        for handler in handlers:
            handler.addFilter(self._log_filter)
        try:
            yield
        finally:
            for handler in handlers:
                handler.removeFilter(self._log_filter)


def configure_logging() -> None:
    """Print lm-eval's warnings, or the level in `LMEVAL_LOG_LEVEL`, to standard error."""
    setup_logging(logging.WARNING)


@contextmanager
def _convert_errors(description: str) -> Iterator[None]:
    """Convert the exceptions that lm-eval raises for an invalid argument to `AfriSentiError`."""
    try:
        yield
    except (AssertionError, ImportError, KeyError, TypeError, ValueError) as error:
        raise AfriSentiError(f"{description}: {remove_credentials(str(error))}") from error
