"""Helpers that run `afrisenti train` in the test process."""

import csv
import json

from generated_data import generate_rows
from stubs import invoke_cli

from afrisenti_tasks.benchmark.labels import AFRISENTI_LABELS


def write_csv(path, rows, header=("text", "label")):
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([header, *rows])
    return path


def generate_pairs(split, labels=AFRISENTI_LABELS):
    """Return (tweet, label) pairs in a generated language that these tests never train by code."""
    return [(tweet, label) for _, tweet, label in generate_rows("yor", split) if label in labels]


def read_recipe(directory):
    return json.loads((directory / "recipe.json").read_bytes())


def invoke_train(output, *options, languages="tso"):
    """Return what the command prints. With `languages=None` the flag is omitted."""
    language_flags = [] if languages is None else ["--languages", languages]
    return invoke_cli("train", *language_flags, "--output", output, *options)


def train_ngram_model(output, *options, languages="tso"):
    invoke_train(output, "--method", "ngram", *options, languages=languages)
    return output


def fine_tune_encoder(output, base_model, *options, languages="tso"):
    """Return the contents of `recipe.json`."""
    options = ["--model", base_model, "--learning-rate", 0.01, *options]
    invoke_train(output, *options, languages=languages)
    return read_recipe(output)
