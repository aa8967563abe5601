"""Models with random weights in the shapes of published models. They run at the same speed."""

import re
from typing import Any

import torch
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedModel

_LLAMA_3 = {"model_type": "llama", "vocab_size": 128256, "num_key_value_heads": 8}
SHAPES: dict[str, dict[str, Any]] = {
    "width-8": {
        "model_type": "llama", "vocab_size": 49152, "num_hidden_layers": 1, "hidden_size": 8,
        "intermediate_size": 8, "num_attention_heads": 1, "num_key_value_heads": 1,
    },
    "smollm2-135m": {
        "model_type": "llama", "vocab_size": 49152, "num_hidden_layers": 30, "hidden_size": 576,
        "intermediate_size": 1536, "num_attention_heads": 9, "num_key_value_heads": 3,
        "tie_word_embeddings": True,
    },
    "llama-1b": _LLAMA_3 | {
        "num_hidden_layers": 16, "hidden_size": 2048, "intermediate_size": 8192,
        "num_attention_heads": 32, "tie_word_embeddings": True,
    },
    "llama-8b": _LLAMA_3 | {
        "num_hidden_layers": 32, "hidden_size": 4096, "intermediate_size": 14336,
        "num_attention_heads": 32,
    },
    "gemma3-1b": {
        "model_type": "gemma3_text", "vocab_size": 262144, "num_hidden_layers": 26,
        "hidden_size": 1152, "intermediate_size": 6912, "num_attention_heads": 4,
        "num_key_value_heads": 1, "head_dim": 256, "sliding_window": 512,
    },
    "qwen3.5-0.8b": {
        "model_type": "qwen3_5_text", "vocab_size": 248320, "num_hidden_layers": 24,
        "hidden_size": 1024, "intermediate_size": 3584, "num_attention_heads": 8,
        "num_key_value_heads": 2, "head_dim": 256, "linear_num_key_heads": 16,
        "linear_num_value_heads": 16, "tie_word_embeddings": True,
    },
    "gpt-oss-20b": {
        "model_type": "gpt_oss", "vocab_size": 201088, "num_hidden_layers": 24,
        "num_local_experts": 32,
    },
}  # fmt: skip


def build_random_model(
    shape: str, layer_count: int | None, min_vocabulary_size: int, device: str, dtype: torch.dtype
) -> PreTrainedModel:
    """Build a model with random weights.

    Args:
        shape: A key of `SHAPES`.
        layer_count: The number of layers to keep, or `None` for all. The vocabulary shrinks by the
            same factor, so that the output layer keeps its share of the work.
        min_vocabulary_size: The size of the tokenizer, below which the vocabulary does not shrink.
        device: The device of the weights.
        dtype: The dtype of the weights.
    """
    settings = SHAPES[shape]
    layer_count = layer_count or settings["num_hidden_layers"]
    vocabulary_size = settings["vocab_size"] * layer_count // settings["num_hidden_layers"]
    overrides = {
        "num_hidden_layers": layer_count,
        "vocab_size": max(min_vocabulary_size, vocabulary_size // 64 * 64),
        "max_position_embeddings": 131072,
    }
    torch.manual_seed(0)
    with torch.device(device):
        config = AutoConfig.for_model(**settings | overrides)
        return AutoModelForCausalLM.from_config(config, dtype=dtype).eval()


def script_countdown(model: Any, tokenizer: Any, length: int) -> list[str]:
    """Set the embeddings so that `model` follows each returned word with the next, and then stops.

    The last word of a prompt then determines the length of its response, in any backend.
    """
    texts = tokenizer.batch_decode([[token] for token in range(len(tokenizer))])
    tokens = [token for token, text in enumerate(texts) if re.fullmatch(" [a-z]{4,}", text)][
        :length
    ]
    embeddings = model.get_input_embeddings().weight.data.normal_()
    output_weights = torch.randn_like(embeddings) / 10
    output_weights[[*tokens[1:], tokenizer.eos_token_id]] = embeddings[tokens] / 10
    model.get_output_embeddings().weight = torch.nn.Parameter(output_weights)
    model.all_tied_weights_keys, model.config.tie_word_embeddings = {}, False
    embeddings *= 100  # outweighs what the random layers add
    model.generation_config.eos_token_id = tokenizer.eos_token_id
    return [texts[token] for token in tokens]
