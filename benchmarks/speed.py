"""Times `hf-fast` against `hf` on models with random weights. See docs/speed.md for the method."""

import argparse
import ctypes
import logging
import multiprocessing
import re
import time
from concurrent.futures import ProcessPoolExecutor
from itertools import pairwise
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

import numpy as np
import torch
from lm_eval.models.huggingface import HFLM
from lm_eval.tasks import TaskManager
from model_shapes import build_random_model
from more_itertools import chunked, flatten, map_reduce
from transformers import AutoTokenizer

from afrisenti_tasks.backends.hf_fast.backend import FastHFLM
from afrisenti_tasks.backends.hf_fast.sequences import count_shared_tokens
from afrisenti_tasks.backends.hf_fast.tokenization import encode_prompts
from afrisenti_tasks.benchmark.languages import LANGUAGES
from afrisenti_tasks.compat.registration import TASK_DIRECTORY
from afrisenti_tasks.utils.hardware import resolve_device

SIX_LANGUAGES = ("amh", "tir", "hau", "pcm", "swa", "yor")


class Workload(NamedTuple):
    """One row of the results.

    Attributes:
        shape: A key of `model_shapes.SHAPES`.
        shots: The number of shots.
        languages: The languages whose test sets are scored.
        limit: The number of tweets per language, or `None` for all.
        sample_size: The minimum number of tweets on which `hf` is timed. With 0, the reference is
            the tokenizer instead of `hf`.
        layer_count: The number of layers to keep, or `None` for all.
        task_prefix: `afrisenti` for likelihoods, `afrisenti_gen` for generation.
    """

    shape: str
    shots: int
    languages: tuple[str, ...] = tuple(LANGUAGES)
    limit: int | None = None
    sample_size: int = 512
    layer_count: int | None = None
    task_prefix: str = "afrisenti"


CPU_WORKLOADS = {
    "host-6": Workload("width-8", 6, sample_size=0),
    "smollm2-0": Workload("smollm2-135m", 0, SIX_LANGUAGES, 50, 64),
    "smollm2-6": Workload("smollm2-135m", 6, SIX_LANGUAGES, 100, 12),
    "smollm2-gen-6": Workload("smollm2-135m", 6, ("amh", "hau"), 32, 4, 6, "afrisenti_gen"),
    "gemma3-6": Workload("gemma3-1b", 6, ("amh", "hau"), 60, 6, layer_count=6),
    "qwen3.5-6": Workload("qwen3.5-0.8b", 6, ("amh", "hau"), 60, 6, layer_count=4),
    "gpt-oss-6": Workload("gpt-oss-20b", 6, ("amh", "hau"), 50, 4, layer_count=2),
}
GPU_WORKLOADS = {
    "llama-1b-0": Workload("llama-1b", 0, sample_size=2048),
    "llama-1b-6": Workload("llama-1b", 6),
    "llama-8b-0": Workload("llama-8b", 0, sample_size=1024),
    "llama-8b-6": Workload("llama-8b", 6, sample_size=256),
    "llama-1b-gen-6": Workload("llama-1b", 6, ("amh", "hau"), 1000, task_prefix="afrisenti_gen"),
    "llama-8b-gen-6": Workload(
        "llama-8b", 6, ("amh", "hau"), 1000, 256, task_prefix="afrisenti_gen"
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
    names = [f"{workload.task_prefix}_{language}" for language in workload.languages]
    manager = TaskManager(include_path=TASK_DIRECTORY, include_defaults=False)
    requests = []
    for task in manager.load(names)["tasks"].values():
        task.set_config("num_fewshot", workload.shots)
        task.build_all_requests(limit=workload.limit)
        requests += task.instances
    return requests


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


def find_best_batch_size(backend: HFLM, tweets: list[list[Any]], sizes: list[int]) -> int:
    """Try increasing `sizes` on tweets of median length, until one gains less than 3%."""
    seconds_by_size: dict[int, float] = {}
    for size in sizes:
        backend.batch_size_per_gpu = size
        sample = sample_batches(tweets, size, 1)
        try:
            seconds = measure_backend(backend, list(flatten(sample))).seconds / len(sample)
        except torch.OutOfMemoryError:
            break
        print(f"  hf at batch size {size}: {seconds * 1000:.1f} ms per tweet")
        best_seconds = min(seconds_by_size.values(), default=float("inf"))
        seconds_by_size[size] = seconds
        if seconds > 0.97 * best_seconds:
            break
    return min(seconds_by_size, key=seconds_by_size.__getitem__)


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


def run_workload(workload: Workload, options: argparse.Namespace) -> None:
    """Measure `workload` under the command-line `options`, and print the results."""
    logging.getLogger("lm_eval").setLevel(logging.ERROR)
    requests = build_requests(workload)
    dtype = torch.float32 if options.device == "cpu" else torch.bfloat16
    tokenizer = AutoTokenizer.from_pretrained(options.tokenizer)
    model = build_random_model(
        workload.shape, workload.layer_count, len(tokenizer), options.device, dtype
    )
    backend = FastHFLM(model, tokenizer=tokenizer)
    if not workload.sample_size:
        compare_with_tokenizer(backend, requests)
        return
    rate = measure_matmul_rate(options.device, dtype)
    by_prompt = map_reduce(requests, lambda request: request.args[0])
    tokens = dict(zip(by_prompt, encode_prompts(backend, list(by_prompt)), strict=True))
    tweets = [by_prompt[prompt] for prompt in sorted(tokens, key=lambda p: len(tokens[p]))]

    fast = measure_backend(backend, requests)
    print(f"  hf-fast: {len(tweets)} tweets in {fast.seconds:.1f} s, {fast.peak_gigabytes:.2f} GB")
    if workload.task_prefix == "afrisenti" and model.config.model_type == "llama":
        print_utilization(model, list(tokens.values()), fast.seconds, rate)

    reference = HFLM(model, tokenizer=tokenizer)
    measure_backend(reference, tweets[0])  # excludes one-time initialization
    size = find_best_batch_size(reference, tweets, options.batch_sizes)
    reference.batch_size_per_gpu = size
    sample = sample_batches(tweets, size, max(2, workload.sample_size // size))
    slow = measure_backend(reference, list(flatten(sample)))
    slow_seconds = slow.seconds * len(tweets) / len(sample)
    print(
        f"  hf at batch size {size}: {len(sample)} tweets in {slow.seconds:.1f} s "
        f"({slow_seconds:.0f} s for all), {slow.peak_gigabytes:.2f} GB"
    )
    results = dict(zip(map(id, requests), fast.results, strict=True))
    disagreement = format_disagreement(slow.results, [results[id(r)] for r in flatten(sample)])
    print(f"  speedup {slow_seconds / fast.seconds:.2f}x; {disagreement}")


def main() -> None:
    """Run each selected workload in a separate process, so that none profits from another."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", nargs="+", choices=WORKLOADS, help="default: all for the device")
    parser.add_argument("--device", type=resolve_device, default="cuda")
    parser.add_argument("--languages", nargs="+", choices=LANGUAGES, help="default: per row")
    parser.add_argument("--limit", type=int, help="tweets per language; default: per row")
    parser.add_argument("--batch-sizes", nargs="+", type=int, help="the sizes to try for hf")
    parser.add_argument("--tokenizer", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    options = parser.parse_args()
    is_cpu = options.device == "cpu"
    options.batch_sizes = options.batch_sizes or ([1, 4, 16] if is_cpu else [16, 64, 128, 256, 512])
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["__main__"])
    for name in options.rows or (CPU_WORKLOADS if is_cpu else GPU_WORKLOADS):
        workload = WORKLOADS[name]
        workload = workload._replace(
            languages=options.languages or workload.languages, limit=options.limit or workload.limit
        )
        print(name, flush=True)
        with ProcessPoolExecutor(1, context) as executor:
            executor.submit(run_workload, workload, options).result()


if __name__ == "__main__":
    main()
