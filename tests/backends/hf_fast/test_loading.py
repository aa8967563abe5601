from copy import deepcopy

import peft
import pytest
import torch
from language_models import DEVICE, build_backends, build_model, build_tokenizer

from afrisenti_tasks import AfriSentiError
from afrisenti_tasks.compat.backend import validate_output_embeddings


def test_t5_keeps_its_output_layer_under_an_adapter(tmp_path):
    model = build_model("t5")
    weight = model.lm_head.weight = torch.nn.Parameter(torch.randn_like(model.lm_head.weight))
    model.save_pretrained(tmp_path / "base")
    adapter = peft.LoraConfig(task_type="SEQ_2_SEQ_LM")
    peft.get_peft_model(model, adapter).save_pretrained(tmp_path / "lora")
    tokenizer = deepcopy(build_tokenizer())
    tokenizer.add_tokens(["<new>"])  # makes lm-eval resize the embeddings
    reference, backend = build_backends(
        str(tmp_path / "base"), peft=str(tmp_path / "lora"), device=DEVICE, tokenizer=tokenizer
    )
    assert torch.equal(backend.model.lm_head.weight[:-1], weight)
    validate_output_embeddings(backend)
    with pytest.raises(AfriSentiError, match="hf-fast"):
        validate_output_embeddings(reference)
