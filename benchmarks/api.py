"""Measure `afrisenti-api`. `agreement` and `command-time` need `llama-server` or `ollama` on PATH.

python benchmarks/api.py agreement      predictions against hf-fast, requests and computed tokens
python benchmarks/api.py command-time   the whole lm_eval command, beside `hf`
python benchmarks/api.py throughput     the client alone, against a mock that responds at once
"""

import argparse
import asyncio
import json
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import contextmanager
from pathlib import Path

import lm_eval
import psutil
from aiohttp import web

from afrisenti_tasks import register

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests"))
from llama_server import run_llama_server, run_ollama, write_gguf
from mock_api import (
    AMHARIC_WORDS,
    YORUBA_WORDS,
    create_top_list_body,
    get_samples,
    write_label_prompt,
)

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
LOCAL_MODEL_ARGUMENTS = f"pretrained={MODEL},dtype=float32"
LABEL_COUNT = 3
LABEL_WORDS = {"yor": YORUBA_WORDS, "amh": AMHARIC_WORDS}
MEMORY_SAMPLE_INTERVAL = 2000  # requests


@contextmanager
def serve_model(options):
    """Start the server, and yield the `--model_args` of `afrisenti-api` for it."""
    with tempfile.TemporaryDirectory() as directory:
        model_path = Path(directory, "model.gguf")
        write_gguf(MODEL, model_path)
        server_options = ["--threads", options.threads, "--parallel", 1, "--ctx-size", 4096]
        with (
            run_ollama(model_path, MODEL, {"num_thread": options.threads})
            if options.server == "ollama"
            else run_llama_server(model_path, *server_options)
        ) as url:
            yield f"model={MODEL},base_url={url}/v1"


def build_command(backend, model_arguments, task, options):
    """Return the `lm_eval` command that runs `task` on `backend`."""
    command = [Path(sys.executable).with_name("lm_eval"), "--tasks", task, "--device", "cpu"]
    command += ["--model", backend, "--model_args", model_arguments, "--apply_chat_template"]
    command += ["--num_fewshot", str(options.shots)]
    return command + (["--limit", str(options.limit)] if options.limit else [])


def measure_agreement(options):
    """Print the agreement with `hf-fast`, the requests per tweet and the tokens computed."""
    register()
    settings = {"tasks": [options.task], "num_fewshot": options.shots, "limit": options.limit}
    settings |= {"apply_chat_template": True, "device": "cpu"}
    with tempfile.TemporaryDirectory() as directory:
        if options.label_words:
            prompt = write_label_prompt(Path(directory), LABEL_WORDS[options.label_words])["prompt"]
            settings["metadata"] = {"afrisenti_prompt": str(prompt)}
        with serve_model(options) as model_arguments:
            results = lm_eval.simple_evaluate("afrisenti-api", model_arguments, **settings)
        reference = lm_eval.simple_evaluate("hf-fast", LOCAL_MODEL_ARGUMENTS, **settings)
    pairs = list(zip(get_samples(results), get_samples(reference), strict=True))
    usage = results["config"]["token_usage"]
    computed_count = usage["prompt_tokens"] - usage["cached_prompt_tokens"]

    from transformers import AutoTokenizer

    prompts = [sample["arguments"][0][0] for _, sample in pairs]
    baseline_count = LABEL_COUNT * sum(
        map(len, AutoTokenizer.from_pretrained(MODEL)(prompts).input_ids)
    )
    equal_count = sum(
        sample["weighted_f1"] == expected["weighted_f1"] for sample, expected in pairs
    )
    print(f"equal predictions: {equal_count} of {len(pairs)}")
    print("predictions of hf-fast:", dict(Counter(sample["weighted_f1"][1] for _, sample in pairs)))
    print(f"unparsed: {sum(sample['unparsed'] for sample, _ in pairs):.0f}")
    print(f"requests per tweet: {usage['requests'] / len(pairs):.2f}")
    print(f"prompt tokens computed: {computed_count:,}")
    print(f"prompt tokens of one uncached request per label: {baseline_count:,}")
    print(f"ratio: 1/{baseline_count / computed_count:.1f}")


def measure_command_time(options):
    """Print the wall time of the `lm_eval` command on `afrisenti-api` and on `hf`."""

    def time_command(backend, model_arguments):
        start_time = time.perf_counter()
        command = build_command(backend, model_arguments, options.task, options)
        subprocess.run(command, check=True, capture_output=True)
        print(f"{backend}: {time.perf_counter() - start_time:.1f} s")

    with serve_model(options) as model_arguments:
        time_command("afrisenti-api", model_arguments)
    time_command("hf", LOCAL_MODEL_ARGUMENTS)


async def measure_throughput(options):
    """Print the request rate and the resident memory of `lm_eval` over `afrisenti_all`."""
    other_tokens = {f"token{index}": 0.005 for index in range(16)}
    top_list = {"negative": 0.4, "Negative": 0.1, "positive": 0.3, "Ne": 0.1} | other_tokens
    body = json.dumps(create_top_list_body(top_list, top_list, top_list)).encode()
    arrival_times, resident_sizes = [], []

    async def handle_request(request):
        await request.read()
        if len(arrival_times) % MEMORY_SAMPLE_INTERVAL == 0:
            resident_sizes.append(psutil.Process(process.pid).memory_info().rss / 1e6)
        arrival_times.append(time.perf_counter())
        return web.Response(body=body, content_type="application/json")

    runner = web.ServerRunner(web.Server(handle_request))
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    url = f"http://127.0.0.1:{runner.addresses[0][1]}/v1"
    model_arguments = f"model=mock,base_url={url},num_concurrent=32"
    command = build_command("afrisenti-api", model_arguments, "afrisenti_all", options)
    with tempfile.TemporaryDirectory() as directory:
        command += ["--use_cache", f"{directory}/cache"] if options.use_cache else []
        start_time = time.perf_counter()
        process = await asyncio.create_subprocess_exec(
            *command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE
        )
        _, log = await process.communicate()
    await runner.cleanup()
    if process.returncode:
        raise RuntimeError(log.decode())
    print(f"requests: {len(arrival_times):,}")
    print(
        f"requests per second: {len(arrival_times) / (arrival_times[-1] - arrival_times[0]):,.0f}"
    )
    print(f"whole command: {time.perf_counter() - start_time:.1f} s")
    print(f"resident MB every {MEMORY_SAMPLE_INTERVAL:,} requests:", *map(round, resident_sizes))


def main():
    """Run the measurement that the command line names."""
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("measurement", choices=["agreement", "command-time", "throughput"])
    parser.add_argument("--task", default="afrisenti_hau", help="The task for the server.")
    parser.add_argument("--server", choices=["llama-server", "ollama"], default="llama-server")
    parser.add_argument("--label-words", choices=LABEL_WORDS, help="Their language (agreement).")
    parser.add_argument("--shots", type=int, default=6, help="The value of --num_fewshot.")
    parser.add_argument("--limit", type=int, help="Tweets per task: 200, or all for throughput.")
    parser.add_argument("--threads", type=int, default=2, help="The threads of the server.")
    parser.add_argument("--use-cache", action="store_true", help="Add --use_cache (throughput).")
    options = parser.parse_args()
    if options.measurement == "throughput":
        asyncio.run(measure_throughput(options))
        return
    options.limit = options.limit or 200
    measure = measure_agreement if options.measurement == "agreement" else measure_command_time
    measure(options)


if __name__ == "__main__":
    main()
