"""Registration of the tasks and backends. lm-eval is imported only when a function is called.

Reason: lm-eval 0.4.13 does not discover plugins, and it indexes thousands of built-in task files
before it runs any task. Its command also prints API keys above the table of results.
Remove when: lm-eval discovers tasks and models through entry points, indexes tasks lazily, and
prints no credentials.
"""

import inspect
import re
from collections.abc import Sequence
from functools import cache, wraps
from pathlib import Path
from typing import Any

from afrisenti_tasks.compat.credentials import install_log_filter
from afrisenti_tasks.utils.credentials import remove_credentials

TASK_DIRECTORY = Path(__file__).resolve().parents[1] / "tasks/yaml"
# pyproject.toml declares the same names as `lm_eval.models` entry points.
BACKENDS = {
    "hf-fast": "afrisenti_tasks.backends.hf_fast.backend:FastHFLM",
    "afrisenti-api": "afrisenti_tasks.backends.api.backend:AfriSentiAPI",
    "afrisenti-classifier": "afrisenti_tasks.backends.classifier:ClassifierLM",
}


class _RedactedDict(dict[str, Any]):
    """A dictionary whose text form omits credentials."""

    def __repr__(self) -> str:
        return repr(remove_credentials(self))


def register() -> None:
    """Add the tasks and backends to lm-eval, as the start-up hook does. Safe to call repeatedly."""
    patch_task_manager_init()
    patch_process_tasks()
    register_backends()


@cache
def load_task_template(name: str) -> dict[str, Any]:
    """Return the YAML file `name` in `TASK_DIRECTORY`, with its includes and functions resolved."""
    from lm_eval.tasks._yaml_loader import load_yaml

    return dict(load_yaml(TASK_DIRECTORY / name))


def register_backends() -> None:
    """Add `BACKENDS` to lm-eval's model registry without importing them."""
    # lm-eval loads its built-in backends only into an empty registry, so they must come first.
    import lm_eval.models  # noqa: F401
    from lm_eval.api.registry import model_registry

    install_log_filter()
    for name, target in BACKENDS.items():
        if name not in model_registry:
            model_registry.register(name, target=target)


@cache
def patch_task_manager_init() -> None:
    """Add `TASK_DIRECTORY` to the include paths of each `TaskManager` with the default tasks."""
    from lm_eval.tasks import TaskManager

    original_init = TaskManager.__init__
    signature = inspect.signature(original_init)

    @wraps(original_init)
    def initialize_task_manager(self: Any, *args: Any, **kwargs: Any) -> None:
        call = signature.bind(self, *args, **kwargs)
        call.apply_defaults()
        include_path = call.arguments["include_path"] or []
        paths = list(include_path) if isinstance(include_path, list | tuple) else [include_path]
        is_included = any(TASK_DIRECTORY.is_relative_to(Path(path).resolve()) for path in paths)
        original_include_path = call.arguments["include_path"]
        if call.arguments["include_defaults"] and not is_included:
            call.arguments["include_path"] = [TASK_DIRECTORY, *paths]  # later paths take precedence
        original_init(*call.args, **call.kwargs)
        self.include_path = original_include_path

    TaskManager.__init__ = initialize_task_manager


@cache
def patch_process_tasks() -> None:
    """Skip indexing the built-in tasks when an `lm_eval` command names only this plugin's."""
    from lm_eval.config import EvaluatorConfig

    original_process_tasks = EvaluatorConfig.process_tasks

    @wraps(original_process_tasks)
    def process_tasks(self: Any, metadata: dict[str, Any] | None = None) -> Any:
        tasks = self.tasks if isinstance(self.tasks, str) else ",".join(map(str, self.tasks))
        names = list(dict.fromkeys(tasks.split(",")))
        # The command prints these two above the table of results.
        self.model_args = _RedactedDict(self.model_args or {})
        self.gen_kwargs = _RedactedDict(self.gen_kwargs or {})
        manager = _create_plugin_manager(names, metadata or self.metadata, self.include_path)
        if not manager:
            return original_process_tasks(self, metadata)
        self.tasks, self.metadata = names, manager.metadata
        return manager

    EvaluatorConfig.process_tasks = process_tasks


@cache
def patch_simple_evaluate() -> None:
    """Skip indexing the built-in tasks when `simple_evaluate` names only this plugin's."""
    from lm_eval import evaluator

    from afrisenti_tasks.compat.evaluation import parse_model_arguments
    from afrisenti_tasks.utils.garbage_collection import defer_full_collections

    original_simple_evaluate = evaluator.simple_evaluate
    signature = inspect.signature(original_simple_evaluate)

    @wraps(original_simple_evaluate)
    def simple_evaluate(*args: Any, **kwargs: Any) -> Any:
        arguments = signature.bind(*args, **kwargs).arguments
        if arguments.get("task_manager") is None and isinstance(arguments.get("tasks"), list):
            # lm-eval passes the model arguments to tasks too.
            model_arguments = parse_model_arguments(arguments.get("model_args"))
            metadata = model_arguments | (arguments.get("metadata") or {})
            arguments["task_manager"] = _create_plugin_manager(arguments["tasks"], metadata)
        with defer_full_collections():
            return original_simple_evaluate(**arguments)

    evaluator.simple_evaluate = simple_evaluate


def _create_plugin_manager(
    names: Sequence[object], metadata: dict[str, Any], include_path: str | None = None
) -> Any:
    """Return a `TaskManager` without the built-in tasks, or `None` if `names` may need them."""
    from lm_eval.tasks import TaskManager
    from lm_eval.tasks._yaml_loader import load_yaml

    if not include_path and not all(re.match(r"afrisenti_|.*\.yaml$", str(n)) for n in names):
        return None
    is_included = include_path and TASK_DIRECTORY.is_relative_to(Path(include_path).resolve())
    paths = filter(None, [None if is_included else TASK_DIRECTORY, include_path])
    manager = TaskManager(include_path=list(paths), include_defaults=False, metadata=metadata)

    def is_plugin_entry(name: object) -> bool:
        entry = manager.task_index.get(name) if isinstance(name, str) else None
        config = getattr(entry, "cfg", None) or {}
        if isinstance(name, str) and name.endswith(".yaml") and Path(name).is_file():
            config = load_yaml(name, resolve_func=False)
        if isinstance(members := config.get("task"), list):
            return all(map(is_plugin_entry, members))
        return "afrisenti_tasks." in str(config.get("class"))

    return manager if all(map(is_plugin_entry, names)) else None
