"""AfriSenti, sentiment in 14 African languages, for lm-evaluation-harness.

The public names are imported on first use, because the start-up hook imports this package.
"""

from importlib import import_module
from typing import TYPE_CHECKING

__version__ = "0.6.0"
__all__ = [
    "AfriSentiError",
    "GenerationTask",
    "LikelihoodTask",
    "compare_runs",
    "compare_sweeps",
    "evaluate_model",
    "extract_label",
    "load_run",
    "load_runs",
    "load_split",
    "register",
    "score_run",
]

if TYPE_CHECKING:
    from afrisenti_tasks.benchmark.data import load_split
    from afrisenti_tasks.benchmark.extraction import extract_label
    from afrisenti_tasks.compat.registration import register
    from afrisenti_tasks.errors import AfriSentiError
    from afrisenti_tasks.experiments.evaluate import evaluate_model
    from afrisenti_tasks.results.compare import compare_runs, compare_sweeps
    from afrisenti_tasks.results.loading import load_run, load_runs
    from afrisenti_tasks.results.score import score_run
    from afrisenti_tasks.tasks.generation import GenerationTask
    from afrisenti_tasks.tasks.likelihood import LikelihoodTask
else:
    _MODULES = {
        "AfriSentiError": "errors",
        "GenerationTask": "tasks.generation",
        "LikelihoodTask": "tasks.likelihood",
        "compare_runs": "results.compare",
        "compare_sweeps": "results.compare",
        "evaluate_model": "experiments.evaluate",
        "extract_label": "benchmark.extraction",
        "load_run": "results.loading",
        "load_runs": "results.loading",
        "load_split": "benchmark.data",
        "register": "compat.registration",
        "score_run": "results.score",
    }

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
