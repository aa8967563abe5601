"""Time `afrisenti report` on complete `afrisenti_all` runs, against another checkout.

The baseline checkout evaluates lm-eval's `dummy` model once, so that both checkouts read the same
files. The other runs are links to those samples under other model names.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

ROOT = Path(__file__).resolve().parents[1]
AFRISENTI = ("-c", "from afrisenti_tasks.cli import main; main()")


def measure_python(checkout, *arguments):
    """Run Python on the package in `checkout`, and return the seconds and the peak memory in MB."""
    start_time = time.perf_counter()
    process = subprocess.Popen(
        [sys.executable, *map(str, arguments)],
        cwd=checkout,
        env=os.environ | {"PYTHONPATH": str(checkout)},
        stdout=subprocess.DEVNULL,
    )
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{arguments} failed in {checkout}.")
    return time.perf_counter() - start_time, usage.ru_maxrss / 1024


def copy_run(source, directory, run_count):
    (results_path,) = source.resolve().rglob("results_*.json")
    results = json.loads(results_path.read_bytes())
    for index in range(run_count):
        run_directory = directory / str(index)
        run_directory.mkdir(parents=True)
        results["model_name"] = name = f"model-{index}"
        results["config"]["model_args"] = {"model": name}
        for config in results["configs"].values():
            if identity := config["metadata"].get("identity"):
                identity["model"]["arguments"] = {"model": name}
        (run_directory / results_path.name).write_text(json.dumps(results), "utf-8")
        for path in results_path.parent.glob("samples_*"):
            (run_directory / path.name).symlink_to(path)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--baseline", type=Path, help="the checkout to compare with")
    parser.add_argument("--run", type=Path, help="a saved run to use in place of a new one")
    parser.add_argument("--runs", type=int, default=10, help="the number of runs in the report")
    parser.add_argument("--shots", type=int, default=6)
    parser.add_argument("--suffix", default="html", help="the format of the report")
    options = parser.parse_args()
    checkouts = [path.resolve() for path in (options.baseline, ROOT) if path]
    with TemporaryDirectory() as name:
        directory = Path(name)
        if not options.run:
            command = ["-m", "lm_eval", "--model", "dummy", "--tasks", "afrisenti_all"]
            command += ["--include_path", checkouts[0] / "afrisenti_tasks/tasks/yaml"]
            command += ["--num_fewshot", options.shots, "--log_samples"]
            measure_python(checkouts[0], *command, "--output_path", directory / "original")
        copy_run(options.run or directory / "original", directory / "runs", options.runs)
        output_path = directory / f"report.{options.suffix}"
        command = [*AFRISENTI, "report", directory / "runs", "--force", "-o", output_path]
        measurements = [measure_python(checkout, *command) for checkout in checkouts]
    for checkout, (seconds, megabytes) in zip(checkouts, measurements, strict=True):
        print(f"{checkout}: {options.runs} runs in {seconds:.1f} s, {megabytes:.0f} MB")
    if options.baseline:
        print(f"{measurements[0][0] / measurements[1][0]:.2f}x the baseline's speed")


if __name__ == "__main__":
    main()
