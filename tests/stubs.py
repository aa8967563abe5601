"""Stub models, and helpers that run them through the real harness."""

import json
import math
import random
import subprocess
import sys
from pathlib import Path

import lm_eval
from lm_eval.api.model import LM
from lm_eval.loggers import EvaluationTracker
from lm_eval.tasks import TaskManager
from typer.testing import CliRunner

from afrisenti_tasks.benchmark.labels import AFRISENTI_LABELS as LABELS
from afrisenti_tasks.cli import app
from afrisenti_tasks.compat.registration import TASK_DIRECTORY

ROOT = Path(__file__).resolve().parents[1]
SAMPLE = ROOT / "examples/sample.tsv"
SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
FLAN = "google/flan-t5-small"
# Team GMNLP's files, and their weighted F1 on the SemEval-2023 leaderboard.
LEADERBOARD = {
    "am": ("amh", 78.42),
    "ha": ("hau", 79.56),
    "pt": ("por", 71.90),
    "ts": ("tso", 51.67),
    "twi": ("twi", 56.46),
    "or": ("orm", 41.87),
    "all": ("multilingual", 71.24),
}


class StubLM(LM):
    """Responds with `answer(document)`, which is the gold label by default."""

    tokenizer_name = "stub"

    def __init__(self, answer=lambda doc: doc["label"], turn_opening="<assistant>"):
        super().__init__()
        self.answer = answer
        self.turn_opening = turn_opening
        self.requests = []
        self.received_settings = []

    def loglikelihood(self, requests):
        self.requests += requests
        return [(self.score_continuation(request), False) for request in requests]

    def score_continuation(self, request):
        """Give the capitalised spellings no probability, so that a label scores -0.5 or -3."""
        word = request.args[1].strip()
        if word.istitle():
            return -math.inf
        return -0.5 if word == self.answer(request.doc) else -3.0

    def generate_until(self, requests):
        self.requests += requests
        self.received_settings += [request.args[1] for request in requests]
        return [self.answer(request.doc) for request in requests]

    def loglikelihood_rolling(self, requests):
        raise NotImplementedError

    def apply_chat_template(self, chat_history, add_generation_prompt=True):
        turns = "".join(f"<{turn['role']}>{turn['content']}" for turn in chat_history)
        return turns + self.turn_opening if add_generation_prompt else turns


def create_task_manager(**options):
    """Index only this plugin's tasks. Indexing the built-in tasks takes seconds."""
    metadata = {
        f"afrisenti_{name}": str(value) if isinstance(value, Path) else value
        for name, value in options.items()
    }
    return TaskManager(include_path=TASK_DIRECTORY, include_defaults=False, metadata=metadata)


def run_evaluation(task, model=None, options=None, **arguments):
    return lm_eval.simple_evaluate(
        model=model or StubLM(),
        tasks=task.split(","),
        task_manager=create_task_manager(**options or {}),
        **arguments,
    )


def build_requests(task, shots=0, options=None, **arguments):
    built_task = create_task_manager(**options or {}).load(task)["tasks"][task]
    built_task.set_config("num_fewshot", shots)
    built_task.build_all_requests(**arguments)
    return built_task.instances


def run_program(name, *arguments, **options):
    """Run a program of this environment as a user would."""
    program = Path(sys.executable).with_name(name)
    return subprocess.run(
        [program, *map(str, arguments)], capture_output=True, encoding="utf-8", **options
    )


def read_json_lines(path):
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def save_run(output_directory, task, model=None, name="stub", model_args=(), **arguments):
    """Evaluate, and save the results and samples as `lm_eval --log_samples` does."""
    tracker = EvaluationTracker(output_path=str(output_directory))
    model_args = {"model": name, **dict(model_args)}
    results = run_evaluation(
        task, model, evaluation_tracker=tracker, model_args=model_args, **arguments
    )
    samples = results.pop("samples")
    tracker.save_results_aggregated(results, samples)
    for task_name, task_samples in samples.items():
        tracker.save_results_samples(task_name, task_samples)
    return results["results"]


def create_noisy_lm(rate, seed=0, error_labels=LABELS):
    def draw_answer(doc):
        rng = random.Random(f"{seed}{doc['id']}")
        return doc["label"] if rng.random() < rate else rng.choice(error_labels)

    return StubLM(draw_answer)


def invoke_cli(*arguments):
    """Run `afrisenti` in this process and return its output. Errors propagate."""
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout) if "--json" in arguments else result.stdout


def evaluate_sample_file(task, model=None, options=None, **arguments):
    """Run a custom task on the model-written sample file."""
    return run_evaluation(task, model, {"file": SAMPLE, **(options or {})}, **arguments)


def get_signature(run):
    (config,) = run["configs"].values()
    return config["metadata"]["signature"]


def get_samples(run):
    (samples,) = run["samples"].values()
    return samples
