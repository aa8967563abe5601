"""Evaluation of a model that is being trained."""

import os
import random
import re
from collections.abc import Sequence
from contextlib import ExitStack
from datetime import datetime
from typing import Any

import numpy as np
import torch
from accelerate.utils import extract_model_from_parallel

from afrisenti_tasks.compat.loaded_model import evaluate_loaded_model, save_results
from afrisenti_tasks.results.loading import load_run
from afrisenti_tasks.results.run import Run
from afrisenti_tasks.utils.output import stage_output
from afrisenti_tasks.utils.paths import expand_user_path

_HARNESS_OPTIONS = (
    "limit", "num_fewshot", "fewshot_random_seed", "apply_chat_template", "system_instruction",
    "gen_kwargs", "include_path",
)  # fmt: skip
_BACKEND_OPTIONS = ("add_bos_token", "batch_tokens", "max_length", "mixed_precision_dtype")


def evaluate_model(model: Any, tokenizer: Any, tasks: str | Sequence[str], **options: Any) -> Run:
    """Score a transformers or PEFT model without changing it, its mode or any random state.

    docs/finetuning.md lists `options`, such as `split` (`dev` by default), `limit` and `prompt`.
    With `output_directory`, rank 0 saves the run in a new subdirectory, as the model `name`.
    """
    model = extract_model_from_parallel(model, keep_torch_compile=False)
    name = str(options.pop("name", None) or model.name_or_path or type(model).__name__)
    output_directory = options.pop("output_directory", None)
    call = {key: options.pop(key) for key in _HARNESS_OPTIONS if key in options}
    call["tasks"] = tasks.split(",") if isinstance(tasks, str) else list(tasks)
    call["model_args"] = {key: options.pop(key) for key in _BACKEND_OPTIONS if key in options}
    if not options.get("split") and not all(task.endswith("_custom") for task in call["tasks"]):
        options["split"] = "dev"
    call["metadata"] = {f"afrisenti_{key}": value for key, value in options.items()}
    with torch.random.fork_rng(range(torch.accelerator.device_count())), ExitStack() as stack:
        stack.callback(random.setstate, random.getstate())
        stack.callback(np.random.set_state, np.random.get_state())
        results = evaluate_loaded_model(model, tokenizer, **call) | {"model_name": name}
    run = load_run(results)
    if output_directory and os.environ.get("RANK", "0") == "0":
        directory_name = re.sub(r"[^\w-]+", "_", f"{name[-50:]} {datetime.now()}")
        with stage_output(expand_user_path(output_directory) / directory_name) as directory:
            save_results(results, directory)
            load_run(directory)  # raises an error if a file is incomplete
    return run
