import pytest
from lm_eval.api.registry import get_model
from stubs import FLAN, SMOL, evaluate_sample_file, get_samples
from transformers import AutoModelForSeq2SeqLM

from afrisenti_tasks import AfriSentiError
from afrisenti_tasks.backends.hf_fast.backend import FastHFLM
from afrisenti_tasks.compat.backend import get_context_length, is_chat_only

BASE_URL = "http://127.0.0.1:9/v1/completions"  # never contacted


@pytest.mark.parametrize(
    ("name", "arguments", "expected_length", "expected_chat_only"),
    [
        ("local-completions", {"tokenizer_backend": "huggingface"}, None, False),
        (
            "local-completions",
            {"tokenizer_backend": "huggingface", "max_length": 2048},
            2047,
            False,
        ),
        ("local-completions", {"tokenizer_backend": None, "max_length": 512}, None, False),
        ("local-chat-completions", {}, None, True),
        ("anthropic-chat", {}, None, True),
    ],
)
def test_an_api_has_a_context_length_only_if_the_user_gave_one(
    name, arguments, expected_length, expected_chat_only
):
    backend = get_model(name)(model=SMOL, base_url=BASE_URL, **arguments)
    assert get_context_length(backend, arguments) == expected_length
    assert is_chat_only(backend) == expected_chat_only


def test_a_t5_model_with_a_replaced_output_layer_raises_an_error(tmp_path):
    arguments = {"model_args": f"pretrained={FLAN}", "use_cache": str(tmp_path / "cache")}
    with pytest.raises(AfriSentiError, match="Use --model hf-fast"):
        evaluate_sample_file("afrisenti_custom", "hf", device="cpu", **arguments)


def test_hf_fast_scores_the_complete_label_of_a_t5_model():
    backend, reference = FastHFLM(FLAN), AutoModelForSeq2SeqLM.from_pretrained(FLAN)
    (sample,) = get_samples(evaluate_sample_file("afrisenti_custom", backend, limit=1))
    for (prompt, *words), results in zip(sample["arguments"], sample["resps"], strict=True):
        inputs = backend.tokenizer(prompt, return_tensors="pt")
        for word, (log_likelihood, _) in zip(words, results, strict=True):
            target = backend.tokenizer(word.strip(), add_special_tokens=False, return_tensors="pt")
            loss = reference(**inputs, labels=target.input_ids).loss.item()
            assert log_likelihood == pytest.approx(-loss * target.input_ids.shape[1], abs=1e-3)
