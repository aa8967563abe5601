"""The benchmark as lm-evaluation-harness tasks."""

from afrisenti_tasks.errors import install_exception_hook

install_exception_hook()
