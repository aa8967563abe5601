"""The benchmark as lm-evaluation-harness tasks."""

from pathlib import Path

from afrisenti_tasks.errors import install_exception_hook

TASK_DIRECTORY = Path(__file__).resolve().parent / "yaml"

install_exception_hook()
