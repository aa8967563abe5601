"""Time every feature through every interface, at three input sizes.

The models are one-layer miniatures with a real tokenizer, so the times measure the overhead around
a model. For a short run, pass `--sizes full --limit 20`. With `--baseline`, each `lm_eval` command
also runs in another checkout, and the ratio is printed.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import chdir
from functools import cache
from itertools import product
from pathlib import Path

from afrisenti_tasks.benchmark.data import load_split
from afrisenti_tasks.benchmark.labels import AFRISENTI_LABELS as LABELS
from afrisenti_tasks.benchmark.languages import LANGUAGES
from afrisenti_tasks.benchmark.sampling import shuffle_stratified

SIZES = ("one", "full", "tenfold")
INTERFACES = ("lm_eval", "python", "afrisenti")
MIN_TRAINING_LIMIT = 100  # keeps a neutral tweet in pcm, where 1% are neutral
SAVE_MODELS_SCRIPT = f"""
import transformers as t
name = "HuggingFaceTB/SmolLM2-135M-Instruct"
shape = dict(hidden_size=16, intermediate_size=16, num_hidden_layers=1, num_attention_heads=1)
causal = t.AutoConfig.from_pretrained(name, **shape, num_key_value_heads=1, head_dim=16)
encoder = t.BertConfig(vocab_size=causal.vocab_size, **shape, id2label={dict(enumerate(LABELS))})
t.AutoModelForCausalLM.from_config(causal, dtype="float32").save_pretrained("causal")
t.BertForSequenceClassification(encoder).save_pretrained("encoder")
for directory in ("causal", "encoder"):
    t.AutoTokenizer.from_pretrained(name).save_pretrained(directory)
"""
EVALUATE_SCRIPT = """
import json, sys, lm_eval
lm_eval.simple_evaluate(**json.loads(sys.argv[1]))
"""
FEATURES = {
    "tasks": {"model": "dummy", "num_fewshot": 6},
    "hf-fast": {"model": "hf-fast", "model_args": "pretrained=causal"},
    "7-shot": {"model": "hf-fast", "model_args": "pretrained=causal", "num_fewshot": 7},
    "generation": {
        "model": "hf-fast",
        "model_args": "pretrained=causal",
        "gen_kwargs": "max_gen_toks=2",
    },
    "n-grams": {"model": "afrisenti-classifier", "model_args": "pretrained=ngram"},
    "encoder": {"model": "afrisenti-classifier", "model_args": "pretrained=encoder"},
}


def time_program(title, program, *arguments, environment=None):
    """Run `program` in a new process. With a `title`, print its duration and peak memory."""
    with tempfile.TemporaryFile() as log_file:
        start_time = time.perf_counter()
        command = [Path(sys.executable).with_name(program), *arguments]
        process = subprocess.Popen(command, stdout=log_file, stderr=log_file, env=environment)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start_time
        log_file.seek(0)
        assert status == 0, log_file.read()[-2000:].decode(errors="replace")
    if title:
        print(f"{title}: {seconds:.1f} s, {usage.ru_maxrss / 1024:.0f} MB", flush=True)
    return seconds


@cache
def write_tenfold_file(limit):
    """Write each test tweet ten times, with distinct prefixes that prevent deduplication."""
    documents = [
        document
        for code in LANGUAGES
        for document in shuffle_stratified(load_split(code, "test"))[:limit]
    ]
    with Path("tenfold.jsonl").open("w", encoding="utf-8") as file:
        for prefix, document in product(range(10), documents):
            row = {"tweet": f"{prefix} {document['tweet']}", "label": document["label"]}
            print(json.dumps(row), file=file)
    return file.name


def build_evaluation_arguments(feature, size, limit):
    """Return the arguments of `simple_evaluate`, with at most `limit` tweets per language."""
    prefix = "afrisenti_gen" if feature == "generation" else "afrisenti"
    if size == "tenfold":
        metadata = {"afrisenti_file": write_tenfold_file(limit), "afrisenti_shots_from": "hau"}
        selection = {"tasks": [f"{prefix}_custom"], "metadata": metadata}
    elif size == "full":
        selection = {"tasks": [f"{prefix}_all"]} | ({"limit": limit} if limit else {})
    else:
        selection = {"tasks": [f"{prefix}_hau"], "limit": 1}
    if feature == "generation":  # the model's weights are random
        selection["metadata"] = selection.get("metadata", {}) | {"afrisenti_allow_unparsed": True}
    return FEATURES[feature] | selection


def time_lm_eval_command(feature, size, limit, title="", baseline=None):
    """Run `feature` through `lm_eval`, and save the run in the directory `<feature>-<size>`."""
    arguments = build_evaluation_arguments(feature, size, limit)
    arguments["tasks"] = arguments["tasks"][0]
    arguments["metadata"] = json.dumps(arguments.get("metadata", {}))
    flags = [f"--{name}={value}" for name, value in arguments.items()]
    command = ["lm_eval", *flags, "--log_samples"]
    seconds = time_program(title, *command, f"--output_path={feature}-{size}")
    if baseline:
        search_path = os.pathsep.join([str(baseline), str(baseline / "startup")])
        environment = os.environ | {"PYTHONPATH": search_path}
        command.append("--output_path=baseline")
        baseline_seconds = time_program(f"{title}, baseline", *command, environment=environment)
        print(f"{title}: {baseline_seconds / seconds:.2f} times as fast as the baseline")


def time_afrisenti_commands(size, limit):
    """Run the `afrisenti` commands on a saved run of `size`."""
    run_directory = Path(f"tasks-{size}")
    if not run_directory.exists():
        time_lm_eval_command("tasks", size, limit)
    links = [f"{run_directory}-{number}" for number in range(5)]
    for link in links:
        Path(link).symlink_to(run_directory)
    commands = [["score", run_directory], ["compare", *links[:2]], ["report", *links, "--force"]]
    if size == "full":
        commands += [["data"], ["--help"]]
        if limit is None:  # a submission needs every tweet
            commands.append(["export", run_directory])
    for command in commands:
        time_program(f"afrisenti {command[0]}, {size}", "afrisenti", *command)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--features", nargs="+", choices=FEATURES, default=list(FEATURES))
    parser.add_argument("--sizes", nargs="+", choices=SIZES, default=SIZES)
    parser.add_argument("--interfaces", nargs="+", choices=INTERFACES, default=INTERFACES)
    parser.add_argument("--limit", type=int, help="maximum number of test tweets per language")
    parser.add_argument("--baseline", type=Path, help="absolute path of another checkout")
    options = parser.parse_args()
    if set(options.features) - {"tasks", "n-grams"}:
        time_program("", "python", "-c", SAVE_MODELS_SCRIPT)
    if "n-grams" in options.features:
        arguments = ["train", "--languages=all", "--method=ngram", "--output=ngram"]
        if options.limit:
            arguments.append(f"--limit={max(options.limit, MIN_TRAINING_LIMIT)}")
        time_program("afrisenti train, n-grams", "afrisenti", *arguments)
    for size in options.sizes:
        for feature in options.features:
            if "lm_eval" in options.interfaces:
                title = f"lm_eval, {feature}, {size}"
                time_lm_eval_command(feature, size, options.limit, title, options.baseline)
            if "python" in options.interfaces:
                encoded = json.dumps(build_evaluation_arguments(feature, size, options.limit))
                time_program(f"python, {feature}, {size}", "python", "-c", EVALUATE_SCRIPT, encoded)
        if "afrisenti" in options.interfaces:
            time_afrisenti_commands(size, options.limit)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as working_directory, chdir(working_directory):
        main()
