"""Helpers that run `afrisenti train` in the test process."""

import json

from stubs import invoke_cli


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
