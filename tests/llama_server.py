"""Run llama.cpp's server on loopback, with a Llama-architecture checkpoint in float32."""

import json
import socket
import subprocess
import time
import urllib.request
from contextlib import contextmanager, suppress
from pathlib import Path

import gguf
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
    with socket.create_server(("127.0.0.1", 0)) as temporary_socket:
        port = temporary_socket.getsockname()[1]
    url = f"http://127.0.0.1:{port}"
    command = ["llama-server", "--model", model_path, "--host", "127.0.0.1", "--port", port]
    command += FLOAT32_ATTENTION_OPTIONS
    log_path = model_path.with_suffix(".log")
    with (
        log_path.open("wb") as log,
        subprocess.Popen(list(map(str, [*command, *options])), stdout=log, stderr=log) as server,
    ):
        try:
            deadline = time.monotonic() + STARTUP_TIMEOUT_SECONDS
            while not is_healthy(url):
                if server.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError(f"llama-server did not start: {log_path.read_bytes()}")
                time.sleep(0.1)
            yield url
        finally:
            server.kill()


def is_healthy(url):
    with suppress(OSError), urllib.request.urlopen(f"{url}/health", timeout=5):
        return True
    return False
