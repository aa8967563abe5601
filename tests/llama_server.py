"""Run llama.cpp's server or Ollama on loopback, with a Llama-architecture checkpoint in float32."""

import json
import os
import socket
import subprocess
import tempfile
import time
import urllib.request
from contextlib import contextmanager, suppress
from pathlib import Path

import gguf
import psutil
from huggingface_hub import snapshot_download
from safetensors.torch import load_file

STARTUP_TIMEOUT_SECONDS = 120
# The default key-value cache is float16, which conda-forge's CPU build converts slowly.
FLOAT32_ATTENTION_OPTIONS = [
    "--flash-attn",
    "off",
    "--cache-type-k",
    "f32",
    "--cache-type-v",
    "f32",
]
# SmolLM2's chat template in Ollama's syntax. A final assistant message is continued.
OLLAMA_MODELFILE = '''FROM {model_path}
{parameters}
SYSTEM You are a helpful AI assistant named SmolLM, trained by Hugging Face
TEMPLATE """{template}"""
'''
OLLAMA_TEMPLATE = """{{- range $i, $_ := .Messages }}<|im_start|>{{ .Role }}
{{ .Content }}{{ if ne (len (slice $.Messages $i)) 1 }}<|im_end|>
{{ else if ne .Role "assistant" }}<|im_end|>
<|im_start|>assistant
{{ end }}{{ end }}"""


def write_gguf(model_name, output_path):
    """Convert the SmolLM2 checkpoint `model_name` to a float32 GGUF file at `output_path`."""
    patterns = ["config.json", "tokenizer*.json", "model.safetensors"]
    directory = Path(snapshot_download(model_name, allow_patterns=patterns))
    config, tokenizer, tokenizer_config = (
        json.loads((directory / f"{name}.json").read_bytes())
        for name in ("config", "tokenizer", "tokenizer_config")
    )
    writer = gguf.GGUFWriter(output_path, "llama")
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])

    tokens = sorted(tokenizer["model"]["vocab"], key=tokenizer["model"]["vocab"].get)
    special_tokens = {token["content"] for token in tokenizer["added_tokens"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types(
        [gguf.TokenType.CONTROL if t in special_tokens else gguf.TokenType.NORMAL for t in tokens]
    )
    writer.add_token_merges(tokenizer["model"]["merges"])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)
    writer.add_chat_template(tokenizer_config["chat_template"])

    tensor_names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    head_size = config["hidden_size"] // config["num_attention_heads"]
    for name, tensor in load_file(directory / "model.safetensors").items():
        weights = tensor.float().numpy()
        if name.endswith(("q_proj.weight", "k_proj.weight")):
            # Rotary embeddings pair adjacent rows in llama.cpp, and half-heads in transformers.
            halves = weights.reshape(-1, 2, head_size // 2, weights.shape[1])
            weights = halves.swapaxes(1, 2).reshape(weights.shape)
        writer.add_tensor(tensor_names.get_name(name, try_suffixes=[".weight"]), weights)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


@contextmanager
def run_llama_server(model_path, *options):
    """Serve `model_path` with the command-line `options`, and yield the server's URL."""
    port = find_free_port()
    command = ["llama-server", "--model", model_path, "--host", "127.0.0.1", "--port", port]
    command += [*FLOAT32_ATTENTION_OPTIONS, *options]
    url = f"http://127.0.0.1:{port}"
    with run_server(command, f"{url}/health", model_path.with_name("llama.log")):
        yield url


@contextmanager
def run_ollama(model_path, model_name, parameters):
    """Serve `model_path` as `model_name`, without cloud features, and yield the server's URL."""
    url = f"http://127.0.0.1:{find_free_port()}"
    with tempfile.TemporaryDirectory(dir=model_path.parent) as home:
        environment = {"PATH": os.environ["PATH"], "HOME": home, "OLLAMA_HOST": url}
        environment["OLLAMA_NO_CLOUD"] = "1"
        modelfile = Path(home, "Modelfile")
        lines = "\n".join(f"PARAMETER {name} {value}" for name, value in parameters.items())
        text = OLLAMA_MODELFILE.format(
            model_path=model_path, parameters=lines, template=OLLAMA_TEMPLATE
        )
        modelfile.write_text(text, encoding="utf-8")
        with run_server(["ollama", "serve"], url, Path(home, "ollama.log"), environment):
            command = ["ollama", "create", model_name, "--file", modelfile]
            subprocess.run(command, env=environment, check=True, capture_output=True)
            yield url


@contextmanager
def run_server(command, health_url, log_path, environment=None):
    with (
        log_path.open("wb") as log,
        subprocess.Popen([*map(str, command)], stdout=log, stderr=log, env=environment) as server,
    ):
        try:
            deadline = time.monotonic() + STARTUP_TIMEOUT_SECONDS
            while not is_healthy(health_url):
                if server.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError(f"{command[0]} did not start: {log_path.read_bytes()}")
                time.sleep(0.1)
            yield
        finally:
            with suppress(psutil.NoSuchProcess):  # Ollama runs the model in a child process
                for process in psutil.Process(server.pid).children(recursive=True):
                    process.kill()
            server.kill()


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as temporary_socket:
        return temporary_socket.getsockname()[1]


def is_healthy(url):
    with suppress(OSError), urllib.request.urlopen(url, timeout=5):
        return True
    return False
