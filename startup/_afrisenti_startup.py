"""Registers afrisenti-tasks when, and only if, a program imports lm-evaluation-harness.

The harness has no plugin discovery, so `afrisenti_tasks.pth` imports this module each time Python
starts. It is outside the package and imports only `os` and `sys`, which are already loaded, so it
adds almost no time and does not fail if the package is moved. `AFRISENTI_NO_HOOK=1` disables it.
"""

import os
import sys

TYPE_CHECKING = False  # importing `typing` would take longer than the rest of this module
if TYPE_CHECKING:
    from collections.abc import Sequence
    from importlib.machinery import ModuleSpec
    from types import ModuleType

# The function of `afrisenti_tasks.compat.registration` to call after each import.
_POST_IMPORT_FUNCTIONS = {
    "lm_eval.tasks": "register",
    "lm_eval.models": "register_backends",
    "lm_eval.evaluator": "patch_simple_evaluate",
}


def _call_registration_function(name: str) -> None:
    from importlib import import_module
    from importlib.util import find_spec

    if find_spec("afrisenti_tasks") is None:
        return
    try:
        getattr(import_module("afrisenti_tasks.compat.registration"), name)()
    except Exception as error:  # The program may use the harness for unrelated tasks.
        print(f"afrisenti-tasks could not register itself: {error!r}", file=sys.stderr)


class _PostImportFinder:
    def find_spec(
        self, name: str, path: "Sequence[str] | None" = None, target: "ModuleType | None" = None
    ) -> "ModuleSpec | None":
        if name not in _POST_IMPORT_FUNCTIONS:
            return None
        from importlib.machinery import PathFinder

        spec = PathFinder.find_spec(name, path, target)
        if spec is None or spec.loader is None:
            return None
        execute_module = spec.loader.exec_module

        def execute_and_register(module: "ModuleType") -> None:
            execute_module(module)
            _call_registration_function(_POST_IMPORT_FUNCTIONS[name])

        spec.loader.exec_module = execute_and_register  # type: ignore[method-assign]
        return spec


if os.environ.get("AFRISENTI_NO_HOOK", "") in ("", "0"):
    sys.meta_path.insert(0, _PostImportFinder())
