"""Measure the overhead of `afrisenti sweep` over the evaluation time of its runs.

Usage: python benchmarks/sweep.py [SWEEP_OPTIONS] -- LM_EVAL_ARGUMENTS

The start-up time is that of a process which only imports lm-eval and loads the model. The
evaluation time of a run is the `total_evaluation_time_seconds` that lm-eval records.
"""

import json
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

STARTUP_PROGRAM = """
import sys
import lm_eval.evaluator
from afrisenti_tasks.compat.cli import HarnessCommand
HarnessCommand(sys.argv[1:]).backend
"""


def measure_command(*arguments: object) -> float:
    """Run the command `arguments`, and return its wall-clock time in seconds."""
    start_time = time.perf_counter()
    process = subprocess.run(list(map(str, arguments)), capture_output=True, text=True)
    if process.returncode:
        sys.exit(process.stderr)
    return time.perf_counter() - start_time


def main() -> None:
    """Time one start-up, the sweep and its repetition, and print the results as JSON."""
    arguments = sys.argv[1:]
    if "--" not in arguments:
        sys.exit(__doc__)
    harness_arguments = arguments[arguments.index("--") + 1 :]
    startup_seconds = measure_command(sys.executable, "-c", STARTUP_PROGRAM, *harness_arguments)
    with TemporaryDirectory() as directory:
        program = Path(sys.executable).with_name("afrisenti")
        command = [program, "sweep", "--output", directory, *arguments]
        sweep_seconds, repetition_seconds = measure_command(*command), measure_command(*command)
        run_seconds = [
            float(json.loads(path.read_bytes())["total_evaluation_time_seconds"])
            for path in Path(directory).rglob("results_*.json")
        ]
    measurements = {
        "run_count": len(run_seconds),
        "startup_seconds": startup_seconds,
        "evaluation_seconds": sum(run_seconds),
        "sweep_seconds": sweep_seconds,
        "repetition_seconds": repetition_seconds,
        "overhead_ratio": (sweep_seconds - startup_seconds) / sum(run_seconds),
    }
    print(json.dumps({name: round(value, 3) for name, value in measurements.items()}, indent=2))


if __name__ == "__main__":
    main()
