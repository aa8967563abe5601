"""Construction and editing of the runs that the results tests read."""

import json
from dataclasses import replace
from functools import cache
from itertools import product
from pathlib import Path

import numpy as np
from stubs import SAMPLE, StubLM, create_noisy_lm, read_json_lines, save_run

from afrisenti_tasks.benchmark.identity import ModelIdentity
from afrisenti_tasks.benchmark.labels import AFRISENTI, AFRISENTI_LABELS
from afrisenti_tasks.benchmark.signature import format_signature
from afrisenti_tasks.results.run import UNKNOWN_IDENTITY, Run, Track


class ScoringLM(StubLM):
    """Gives each label the log-likelihood `score_label(document, label)`, on one spelling."""

    def __init__(self, score_label, top_logprobs=None):
        super().__init__()
        self.score_label = score_label
        self.top_logprobs = top_logprobs

    def score_continuation(self, request):
        is_capitalized = request.args[1].strip().istitle()
        return float("-inf") if is_capitalized else self.score_label(request.doc, request.label)


def save_custom_run(directory, model=None, task="afrisenti_custom", options=(), **arguments):
    return save_run(directory, task, model, options={"file": SAMPLE, **dict(options)}, **arguments)


def create_checkpoint_lm(accuracy, fingerprint):
    model = create_noisy_lm(accuracy, fingerprint)
    model.get_fingerprint = lambda: fingerprint
    return model


def save_sweep(directory, name, accuracy, prompts, seeds=(1, 2), shot_counts=(0, 3), old=False):
    """Save what `afrisenti sweep` would for a model that is right at about `accuracy`.

    With `old`, the files are those of task version 3.
    """
    results_paths, hashes = [], set()
    for prompt, shot_count in product(prompts, shot_counts):
        for seed in seeds if shot_count else seeds[:1]:
            run_directory = directory / f"{shot_count}-shot" / f"{Path(prompt).stem}-{seed}"
            model = create_noisy_lm(accuracy, f"{name} {prompt} {shot_count} {seed}")
            arguments = {"num_fewshot": shot_count, "fewshot_random_seed": seed}
            options = {"prompt": prompt}
            save_run(run_directory, "afrisenti_tso", model, name, options=options, **arguments)
            results_paths += run_directory.rglob("results_*")
            config = json.loads(results_paths[-1].read_bytes())["configs"]["afrisenti_tso"]
            hashes.add(config["metadata"]["identity"]["prompt_hash"])
            if old:
                convert_to_version_3(run_directory)
    sweep = {"format": 2, "prompt_hashes": sorted(hashes)}
    if old:
        sweep = {"format": 1, "prompts": list(map(str, prompts)), "model": name}
    for path in results_paths:
        path.with_name("sweep.json").write_text(json.dumps(sweep), "utf-8")


def edit_results(directory, edit):
    """Apply `edit` to each parsed results file below `directory`."""
    for path in directory.rglob("results_*"):
        results = json.loads(path.read_bytes())
        edit(results)
        path.write_text(json.dumps(results), "utf-8")


def edit_samples(directory, edit):
    """Apply `edit` to each parsed sample below `directory`."""
    for path in directory.rglob("samples_*"):
        samples = read_json_lines(path)
        for sample in samples:
            edit(sample)
        path.write_text("".join(json.dumps(sample) + "\n" for sample in samples), "utf-8")


def convert_to_version_3(directory, **changed_fields):
    """Remove the identities below `directory`. A changed field of `None` leaves the signature."""

    def rewrite_metadata(results):
        for config in results["configs"].values():
            fields = config["metadata"].pop("identity")["protocol"] | {"v": "3"} | changed_fields
            signature = format_signature({name: value for name, value in fields.items() if value})
            config["metadata"]["signature"] = signature

    edit_results(directory, rewrite_metadata)


def convert_to_version_2(directory, generation_settings="none"):
    convert_to_version_3(directory, v="2", gen=generation_settings, template=None, logprobs=None)


@cache
def create_document(language, index, label):
    return {"id": f"{language}_{index:05}", "language": language, "tweet": "…", "label": label}


def create_run(
    model,
    indices_by_track,
    prompt="default",
    seed=None,
    sweep_prompts=(),
    labels=AFRISENTI_LABELS,
    dataset=AFRISENTI,
    **protocol_fields,
):
    """Build a run in memory. Each language has a pair of gold indices and prediction indices."""
    tracks = []
    for language, (gold_indices, prediction_indices) in indices_by_track.items():
        documents = [create_document(language, i, labels[g]) for i, g in enumerate(gold_indices)]
        predictions = [(*labels, None)[index] for index in prediction_indices]
        protocol = {
            "v": "4",
            "data": UNKNOWN_IDENTITY.protocol["data"] if dataset == AFRISENTI else "file#0",
            "split": "test",
            "prompt": f"{prompt}#0",
            "shots": "0" if seed is None else f"6,{language}/train,seed={seed}",
            "limit": "none",
            "chat": "no",
            "system": "none",
            "gen": "none",
        } | protocol_fields
        identity = replace(
            UNKNOWN_IDENTITY,
            model=ModelIdentity("StubLM", {"model": model}),
            dataset=dataset,
            language=language,
            labels=tuple(labels),
            protocol=protocol,
            prompt_name=prompt,
            prompt_hash=prompt,
        )
        track = Track(documents, predictions, protocol["split"], len(documents), identity=identity)
        track.signature, track.version = format_signature(protocol), 4
        track.sweep_prompts = frozenset(sweep_prompts)
        tracks.append(track)
    source = f"{model}/{prompt}/{seed}"
    return Run(model, source, {track.name: track for track in tracks}, prompt_name=prompt)


def create_sweep_runs(model_count, track_names, model_name="organization/Model-{}-8B-Instruct"):
    """Build sweeps of 3 prompts at 0 shots and at 6 shots with 3 seeds. Later models are better."""
    rng, prompts, runs = np.random.default_rng(0), ["default", "definitions", "cot"], []
    gold = rng.choice(3, 100, p=[0.5, 0.3, 0.2])
    for index, seed, prompt in product(range(model_count), [None, 1, 2, 3], prompts):
        accuracy = 0.1 + 0.6 * (index + 1) / model_count + 0.1 * bool(seed)
        tracks = {
            name: (gold, np.where(rng.random(100) < accuracy, gold, rng.choice(3, 100)))
            for name in track_names
        }
        runs.append(create_run(model_name.format(index), tracks, prompt, seed, prompts))
    return runs
