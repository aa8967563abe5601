"""Times `hf-fast` against `hf` on models with random weights. See docs/speed.md for the method."""

import argparse
import ctypes
import logging
import multiprocessing
import re
import time
from concurrent.futures import ProcessPoolExecutor
from copy import copy
from itertools import pairwise
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

import numpy as np
import torch
from lm_eval.models.huggingface import HFLM
from lm_eval.tasks import TaskManager
from model_shapes import build_random_model, script_countdown
from more_itertools import chunked, flatten, map_reduce
from transformers import AutoTokenizer

from afrisenti_tasks.backends.hf_fast.backend import FastHFLM
from afrisenti_tasks.backends.hf_fast.sequences import count_shared_tokens
from afrisenti_tasks.backends.hf_fast.tokenization import encode_prompts
from afrisenti_tasks.benchmark.languages import LANGUAGES
from afrisenti_tasks.compat.registration import TASK_DIRECTORY

ALL_LANGUAGES = tuple(LANGUAGES)
SIX_LANGUAGES = ("amh", "tir", "hau", "pcm", "swa", "yor")
TWO_LANGUAGES = ("amh", "hau")
RESPONSE_LENGTH_RANGE = (50, 2000)


class Workload(NamedTuple):
    """One row of the results."""

    shape: str  # a key of `model_shapes.SHAPES`
    shots: int
    languages: tuple[str, ...]
    limit: int | None  # tweets per language
    sample_size: int  # the number of tweets on which `hf` is timed; 0 times the tokenizer instead
    batch_sizes: tuple[int, ...] = (1, 4)  # of `hf`, whose fastest counts
    layer_count: int | None = None
    generation: dict[str, Any] | None = None  # the settings, or `None` for likelihoods
    varies_lengths: bool = False


def build_generation_workloads(name: str, base: Workload, greedy_limit: int) -> dict[str, Workload]:
    """Return the greedy, the sampled and the variable-length row of `base`."""
    sampling = {"do_sample": True, "temperature": 0.6, "top_k": 20}
    return {
        f"{name}-greedy": base._replace(generation={"max_gen_toks": greedy_limit}),
        f"{name}-sampled": base._replace(generation=sampling | {"max_gen_toks": 200}),
        f"{name}-varied": base._replace(
            generation=sampling | {"max_gen_toks": 2048}, varies_lengths=True
        ),
    }


CPU_WORKLOADS = {
    "host-6": Workload("width-8", 6, ALL_LANGUAGES, None, 0),
    "smollm2-0": Workload("smollm2-135m", 0, SIX_LANGUAGES, 50, 64, (1, 4, 16)),
    "smollm2-6": Workload("smollm2-135m", 6, SIX_LANGUAGES, 100, 12),
    "gemma3-6": Workload("gemma3-1b", 6, TWO_LANGUAGES, 60, 6, layer_count=6),
    "qwen3.5-6": Workload("qwen3.5-0.8b", 6, TWO_LANGUAGES, 60, 6, layer_count=4),
    "gpt-oss-6": Workload("gpt-oss-20b", 6, TWO_LANGUAGES, 50, 4, (1,), layer_count=2),
    **build_generation_workloads(
        "smollm2", Workload("smollm2-135m", 7, TWO_LANGUAGES, 12, 24, (1, 12, 24), 4), 900
    ),
    **build_generation_workloads(
        "qwen3.5", Workload("qwen3.5-0.8b", 7, TWO_LANGUAGES, 12, 24, (24,), 4), 900
    ),
}
GPU_WORKLOADS = {}
for shape in ("llama-1b", "llama-8b", "gemma3-1b", "qwen3.5-0.8b", "gpt-oss-20b"):
    GPU_WORKLOADS |= {
        f"{shape}-0": Workload(shape, 0, SIX_LANGUAGES, 700, 1024, (32, 128)),
        f"{shape}-6": Workload(shape, 6, SIX_LANGUAGES, 700, 96, (4, 16)),
        **build_generation_workloads(
            shape, Workload(shape, 6, TWO_LANGUAGES, 512, 256, (128, 256)), 128
        ),
    }
WORKLOADS = CPU_WORKLOADS | GPU_WORKLOADS


class Measurement(NamedTuple):
    """The duration, the peak memory and the results of one backend call."""

    seconds: float
    peak_gigabytes: float
    results: list[Any]


def build_requests(workload: Workload) -> list[Any]:
    """Return the requests of the tasks in `workload`."""
    task_prefix = "afrisenti_gen" if workload.generation else "afrisenti"
    names = [f"{task_prefix}_{language}" for language in workload.languages]
    manager = TaskManager(include_path=TASK_DIRECTORY, include_defaults=False)
    requests = []
    for task in manager.load(names)["tasks"].values():
        task.set_config("num_fewshot", workload.shots)
        task.build_all_requests(limit=workload.limit)
        requests += task.instances
    if workload.generation:
        for request in requests:
            request.arguments = (request.args[0], {"until": []} | workload.generation)
    return requests


def vary_response_lengths(model: Any, tokenizer: Any, requests: list[Any]) -> None:
    """Make the responses end at lengths that are evenly spaced on a logarithmic scale."""
    words = script_countdown(model, tokenizer, RESPONSE_LENGTH_RANGE[1])
    lengths = np.geomspace(*RESPONSE_LENGTH_RANGE, len(requests)).round().astype(int)
    for request, length in zip(
        requests, np.random.default_rng(0).permutation(lengths), strict=True
    ):
        request.arguments = (request.args[0].rstrip() + words[-length], request.args[1])


def measure_backend(backend: HFLM, requests: list[Any]) -> Measurement:
    """Run `requests`. Peak memory is that of the GPU, or of the process on a Linux CPU."""
    is_cuda = backend.device.type == "cuda"
    if is_cuda:
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()
    else:
        ctypes.CDLL(None).malloc_trim(0)  # releases the memory of earlier measurements
        Path("/proc/self/clear_refs").write_text("5", encoding="ascii")  # resets VmHWM
    start = time.perf_counter()
    results = getattr(backend, requests[0].request_type)(requests, disable_tqdm=True)
    seconds = time.perf_counter() - start
    if is_cuda:
        return Measurement(seconds, torch.cuda.max_memory_allocated() / 1e9, results)
    status = Path("/proc/self/status").read_text(encoding="utf-8")
    return Measurement(seconds, int(re.findall(r"VmHWM:\s+(\d+)", status)[0]) / 1e6, results)


def sample_batches(tweets: list[list[Any]], batch_size: int, batch_count: int) -> list[list[Any]]:
    """Return batches at evenly spaced quantiles of `tweets`, which are sorted by length.

    `hf` sorts by length too, so these batches need as much padding as those of a complete run.
    """
    batch_count = max(1, min(batch_count, len(tweets) // batch_size))
    stride = len(tweets) // batch_count
    starts = np.arange(batch_count) * len(tweets) // batch_count + max(0, stride - batch_size) // 2
    return [tweet for start in starts for tweet in tweets[start : start + batch_size]]


def measure_matmul_rate(device: str, dtype: torch.dtype) -> float:
    """Return the floating-point operations per second of a large matrix product."""
    size = 2048 if device == "cpu" else 8192
    left, right = torch.randn(2, size, size, device=device, dtype=dtype)
    durations = []
    for _ in range(5):
        start = time.perf_counter()
        products = [left @ right for _ in range(1 if device == "cpu" else 10)]
        products[-1][0, 0].item()  # waits for the device
        durations.append((time.perf_counter() - start) / len(products))
    return 2 * size**3 / median(durations)


def print_utilization(model: Any, prompts: list[Any], seconds: float, rate: float) -> None:
    """Print the time that the layers' matrix products on the unshared tokens take at `rate`."""
    prompts = sorted(prompts, key=lambda tokens: tokens.tobytes())
    shared_count = sum(count_shared_tokens(first, second) for first, second in pairwise(prompts))
    token_count = sum(map(len, prompts)) - shared_count
    weight_count = sum(weight.numel() for weight in model.model.layers.parameters())
    minimum_seconds = 2 * weight_count * token_count / rate
    print(
        f"  {token_count:,} unshared tokens need {minimum_seconds:.1f} s at "
        f"{rate / 1e12:.3g} TFLOP/s: {minimum_seconds / seconds:.0%} of that rate"
    )


def format_disagreement(expected: list[Any], actual: list[Any]) -> str:
    """Describe how the results of `hf-fast`, `actual`, differ from those of `hf`, `expected`."""
    if isinstance(expected[0], str):
        different_count = sum(a != b for a, b in zip(expected, actual, strict=True))
        return f"{different_count} of {len(expected)} responses differ"
    differences = np.abs(np.array(expected)[:, 0] - np.array(actual)[:, 0])
    return f"log-likelihoods differ by {differences.mean():.2g} (max {differences.max():.2g})"


def compare_with_tokenizer(backend: FastHFLM, requests: list[Any]) -> None:
    """Print the time of `backend` relative to tokenizing each distinct prompt of `requests`."""
    prompts = list(dict.fromkeys(request.args[0] for request in requests))
    start = time.perf_counter()
    for chunk in chunked(prompts, 256):
        backend.tokenizer(chunk, return_attention_mask=False)
    tokenizer_seconds = time.perf_counter() - start
    seconds = measure_backend(backend, requests).seconds
    print(
        f"  {len(prompts)} tweets: tokenizer {tokenizer_seconds:.1f} s, hf-fast {seconds:.1f} s, "
        f"{seconds / tokenizer_seconds:.2f}x the tokenizer's time"
    )


def compare_with_hf(backend: FastHFLM, requests: list[Any], workload: Workload) -> None:
    """Print the time of `backend`, and that of `hf` at each batch size of `workload`."""
    by_prompt = map_reduce(requests, lambda request: request.args[0])
    tokens = dict(zip(by_prompt, encode_prompts(backend, list(by_prompt)), strict=True))
    tweets = [by_prompt[prompt] for prompt in sorted(tokens, key=lambda p: len(tokens[p]))]
    model, reference = backend.model, HFLM(backend.model, tokenizer=backend.tokenizer)
    warm_up_request = copy(requests[0])
    if workload.generation:
        warm_up_request.arguments = (requests[0].args[0], workload.generation | {"max_gen_toks": 2})
    for candidate in (backend, reference):
        measure_backend(candidate, [warm_up_request])

    fast = measure_backend(backend, requests)
    print(f"  hf-fast: {len(tweets)} tweets in {fast.seconds:.1f} s, {fast.peak_gigabytes:.2f} GB")
    if not workload.generation and model.config.model_type == "llama":
        rate = measure_matmul_rate(model.device.type, model.dtype)
        print_utilization(model, list(tokens.values()), fast.seconds, rate)
    results = dict(zip(map(id, requests), fast.results, strict=True))
    for size in workload.batch_sizes:
        reference.batch_size_per_gpu = size
        sample = sample_batches(tweets, size, workload.sample_size // size)
        try:
            slow = measure_backend(reference, list(flatten(sample)))
        except torch.OutOfMemoryError:
            print(f"  hf at batch size {size}: out of memory")
            break
        slow_seconds = slow.seconds * len(tweets) / len(sample)
        print(
            f"  hf at batch size {size}: {len(sample)} tweets in {slow.seconds:.1f} s "
            f"({slow_seconds:.1f} s for all), {slow.peak_gigabytes:.2f} GB; "
            f"speedup {slow_seconds / fast.seconds:.2f}x"
        )
        if not (workload.generation or {}).get("do_sample") or workload.varies_lengths:
            actual = [results[id(request)] for request in flatten(sample)]
            print(f"    {format_disagreement(slow.results, actual)}")


def run_workload(workload: Workload, options: argparse.Namespace) -> None:
    """Measure `workload` under the command-line `options`, and print the results."""
    logging.getLogger("lm_eval").setLevel(logging.ERROR)
    requests = build_requests(workload)
    dtype = torch.float32 if options.device == "cpu" else torch.bfloat16
    tokenizer = AutoTokenizer.from_pretrained(options.tokenizer)
    model = build_random_model(
        workload.shape, workload.layer_count, len(tokenizer), options.device, dtype
    )
    if workload.varies_lengths:
        vary_response_lengths(model, tokenizer, requests)
    backend = FastHFLM(model, tokenizer=tokenizer)
    if workload.sample_size:
        compare_with_hf(backend, requests, workload)
    else:
        compare_with_tokenizer(backend, requests)


def main() -> None:
    """Run each selected workload in a separate process, so that none profits from another."""
    default_device = "cuda" if torch.cuda.is_available() else "cpu"
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", nargs="+", choices=WORKLOADS, help="default: all for the device")
    parser.add_argument("--device", choices=("cpu", "cuda"), default=default_device)
    parser.add_argument("--languages", nargs="+", choices=LANGUAGES, help="default: per row")
    parser.add_argument("--limit", type=int, help="tweets per language; default: per row")
    parser.add_argument("--batch-sizes", nargs="*", type=int, help="of hf; default: per row")
    parser.add_argument("--tokenizer", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    options = parser.parse_args()
    overrides = {name: getattr(options, name) for name in ("languages", "limit", "batch_sizes")}
    overrides = {name: value for name, value in overrides.items() if value is not None}
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["__main__"])
    for name in options.rows or (CPU_WORKLOADS if options.device == "cpu" else GPU_WORKLOADS):
        workload = WORKLOADS[name]._replace(**overrides)
        print(name, flush=True)
        with ProcessPoolExecutor(1, context) as executor:
            executor.submit(run_workload, workload, options).result()


if __name__ == "__main__":
    main()
