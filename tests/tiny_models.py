"""Real `HFLM` backends around a one-layer random model with SmolLM2's tokenizer."""

import copy
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import torch
from lm_eval.models.huggingface import HFLM
from stubs import SMOL
from transformers import AutoTokenizer, LlamaConfig, LlamaForCausalLM

TRL_TEMPLATES = Path(find_spec("trl").origin).parent / "chat_templates"


def read_trl_template(name):
    return (TRL_TEMPLATES / f"{name}.jinja").read_text("utf-8")


@cache
def load_tokenizer():
    return AutoTokenizer.from_pretrained(SMOL)


def create_tiny_model(seed=0, context_length=8192):
    torch.manual_seed(seed)
    config = LlamaConfig(
        vocab_size=len(load_tokenizer()) + 8,
        hidden_size=8,
        intermediate_size=8,
        num_hidden_layers=1,
        num_attention_heads=1,
        max_position_embeddings=context_length,
        initializer_range=0.5,
        eos_token_id=load_tokenizer().eos_token_id,
    )
    return LlamaForCausalLM(config).eval()


def create_tiny_backend(template=None, seed=0, context_length=8192, backend_class=HFLM, **options):
    """Return a backend whose chat template is the Jinja source `template`, or SmolLM2's."""
    tokenizer = copy.copy(load_tokenizer())
    tokenizer.chat_template = template or tokenizer.chat_template
    options.setdefault("tokenizer", tokenizer)
    return backend_class(create_tiny_model(seed, context_length), **options)


class ScriptedHFLM(HFLM):
    """Generates the tokens of `script`, up to the token limit, and decodes them as `hf` does."""

    script = ""

    def _model_generate(self, context, max_length, stop, **settings):
        tokens = torch.tensor([*self.tokenizer.encode(self.script), self.eot_token_id])
        return torch.cat([context, tokens.expand(len(context), -1)], dim=1)[:, :max_length]
