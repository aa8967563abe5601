"""The model gets the tokens that its chat template means."""

import shutil
from importlib.resources import files

import pytest
import torch
from lm_eval.models.huggingface import HFLM
from stubs import SMOL, evaluate_sample_file, get_samples, get_signature
from tiny_models import ScriptedHFLM, create_tiny_backend, create_tiny_model
from transformers import AutoTokenizer, MistralConfig

from afrisenti_tasks import AfriSentiError
from afrisenti_tasks.backends.hf_fast.backend import FastHFLM


@pytest.fixture(scope="module")
def mistral_tokenizer(tmp_path_factory):
    """lm-eval accepts this kind of tokenizer only as a path."""
    directory = tmp_path_factory.mktemp("mistral")
    shutil.copy(files("mistral_common") / "data/tekken_240911.json", directory / "tekken.json")
    MistralConfig().save_pretrained(directory)
    return str(directory)


@pytest.fixture(scope="module")
def bos_tokenizer():
    """It adds a BOS token to any text, and its template does not start with that token."""
    tokenizer = AutoTokenizer.from_pretrained(SMOL, bos_token="<|endoftext|>", add_bos_token=True)
    assert tokenizer.encode("") == [0]
    return tokenizer


def run_custom_task(backend, task="afrisenti_custom", **arguments):
    return evaluate_sample_file(task, backend, limit=1, **arguments)


@pytest.mark.parametrize("backend_class", [HFLM, FastHFLM])
@pytest.mark.parametrize("tokenizer_name", ["mistral_tokenizer", "bos_tokenizer"])
def test_likelihoods_follow_the_templates_tokens(request, tokenizer_name, backend_class):
    model = create_tiny_model()
    model.resize_token_embeddings(2**17, mean_resizing=False)
    backend = backend_class(model, tokenizer=request.getfixturevalue(tokenizer_name))
    tokenizer = backend.tokenizer
    assert (type(tokenizer).__name__ == "MistralCommonBackend") == ("mistral" in tokenizer_name)
    (sample,) = get_samples(run_custom_task(backend, apply_chat_template=True))
    content = (
        "Classify the sentiment of the tweet as negative, positive or neutral. Answer with one "
        f"word.\n\nTweet: {sample['doc']['tweet']}\nSentiment:"
    )
    tokens = tokenizer.apply_chat_template(
        [{"role": "user", "content": content}], add_generation_prompt=True, return_dict=False
    )
    tokens += tokenizer.encode("negative", add_special_tokens=False)
    log_probabilities = model(torch.tensor([tokens])).logits[0].log_softmax(-1)
    # lm-eval scores the line break that ends SmolLM2's generation prompt with the label.
    scored_count = 2 if tokenizer_name == "bos_tokenizer" else 1
    expected = sum(log_probabilities[-i - 2, tokens[-i - 1]].item() for i in range(scored_count))
    assert sample["resps"][0][0][0] == pytest.approx(expected, abs=1e-4)
    assert backend.add_bos_token is None


def test_an_encoding_that_cannot_be_repaired_raises_an_error():
    backend = create_tiny_backend()
    backend.tok_encode = lambda text: list(text.encode())
    with pytest.raises(AfriSentiError, match="but its template means"):
        run_custom_task(backend, apply_chat_template=True)


def test_added_tokens_change_the_signature(bos_tokenizer, caplog):
    signatures = [
        get_signature(run_custom_task(create_tiny_backend(tokenizer=bos_tokenizer, **options)))
        for options in ({}, {"add_bos_token": False})
    ]
    assert signatures[0] == f"{signatures[1]}|special_tokens:1"
    assert caplog.text.count("has a chat template, which this run does not use") == 2


def test_a_checkpoints_generation_settings_change_the_signature():
    def get_generation_field(gen_kwargs=None, **model_settings):
        backend = create_tiny_backend()
        vars(backend.model.generation_config).update(model_settings)
        settings = {"max_gen_toks": 2} | (gen_kwargs or {})
        run = run_custom_task(backend, "afrisenti_gen_custom", gen_kwargs=settings)
        return get_signature(run).partition("|gen:")[2]

    assert "repetition_penalty=1.3" in get_generation_field(repetition_penalty=1.3)
    assert get_generation_field(do_sample=True, top_k=5) == get_generation_field()
    assert "top_k=5" in get_generation_field({"do_sample": True, "temperature": 1.0}, top_k=5)


@pytest.mark.parametrize(
    ("script", "block"), [("<think>\nOkay, so", "<think>\n\n</think>\n\n"), ("It is positive.", "")]
)
def test_a_model_that_reasons_unprompted_is_scored_after_an_empty_block(script, block):
    backend = create_tiny_backend(backend_class=ScriptedHFLM)
    backend.script = script
    run = run_custom_task(
        backend, "afrisenti_custom,afrisenti_gen_custom", apply_chat_template=True
    )
    likelihood, generation = (samples[0]["arguments"][0] for samples in run["samples"].values())
    assert "".join(likelihood[:2]).endswith(f"<|im_start|>assistant\n{block}negative")
    assert generation[0].endswith("<|im_start|>assistant\n")
    assert generation[1]["max_gen_toks"] == (4096 if block else 128)
