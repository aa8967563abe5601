from pathlib import Path
from types import SimpleNamespace

import lm_eval
import pytest
from lm_eval.models.huggingface import HFLM
from stubs import SMOL, StubLM, evaluate_sample_file, get_samples
from tiny_models import ScriptedHFLM, create_tiny_backend, load_tokenizer, read_trl_template
from transformers import AutoTokenizer

from afrisenti_tasks.backends.hf_fast.backend import FastHFLM

REMARK = "The first word is a greeting, so the sentiment is positive so far, but the second"
VERDICT = "Negative. The first word is a greeting, and the second"


def run_backend(backend, token_limit, **arguments):
    settings = {"max_gen_toks": token_limit}
    run = evaluate_sample_file("afrisenti_gen_custom", backend, gen_kwargs=settings, **arguments)
    return {(sample["filtered_resps"][0], sample["truncated"]) for sample in get_samples(run)}


def run_script(script, extra_token_count, template=None, **options):
    backend = create_tiny_backend(template, backend_class=ScriptedHFLM, batch_size=2, **options)
    backend.script = script
    token_limit = len(backend.tokenizer.encode(script)) + extra_token_count
    (outcome,) = run_backend(backend, token_limit, limit=3, apply_chat_template=bool(template))
    return outcome


@pytest.mark.parametrize(
    ("script", "extra_token_count", "expected"),
    [
        (REMARK, 0, ("unparsed", 1)),
        (VERDICT, 0, ("negative", 1)),
        ("A greeting comes first. So the sentiment is positive.", 1, ("positive", 0)),
        ("negative\n\nTweet: and so on", 0, ("negative", 0)),
    ],
)
def test_hf_responses_are_truncated_only_at_the_token_limit(script, extra_token_count, expected):
    assert run_script(script, extra_token_count) == expected


@pytest.mark.parametrize("options", [{}, {"think_end_token": "</think>"}])
def test_reasoning_that_the_prompt_opened_counts_only_when_it_ends(options):
    template = read_trl_template("deepseek_r1_distill")
    reasoning = "The sentiment is positive. Or is it"
    assert run_script(reasoning, 0, template, **options) == ("unparsed", 1)
    assert run_script(f"{reasoning}</think>negative", 1, template, **options) == ("negative", 0)


def test_reasoning_markers_that_are_special_tokens_survive_decoding():
    tokenizer = AutoTokenizer.from_pretrained(SMOL, extra_special_tokens=["[THINK]", "[/THINK]"])
    assert len(tokenizer) == len(load_tokenizer()) + 2
    reasoning = "[THINK]The sentiment is positive. Or is it"
    assert run_script(reasoning, 0, tokenizer=tokenizer) == ("unparsed", 1)
    assert run_script(f"{reasoning}[/THINK]negative", 1, tokenizer=tokenizer) == ("negative", 0)


def test_real_generation_is_reported_as_truncated_also_from_the_cache(tmp_path):
    backend = create_tiny_backend(batch_size=2)
    for _ in range(2):
        assert run_backend(backend, 3, limit=3, use_cache=str(tmp_path / "c")) == {("unparsed", 1)}
        backend._model_generate = None  # the second run must not generate


@pytest.mark.parametrize("reason", ["length", "stop"])
@pytest.mark.parametrize("class_name", ["VLLM", "SGLangLM"])
def test_engines_are_classified_by_their_finish_reason(class_name, reason):
    """The engines need CUDA, so this imitates their outputs and checks the harness's source."""
    module = {"VLLM": "vllm_causallms", "SGLangLM": "sglang_causallms"}[class_name]
    source = (Path(lm_eval.__file__).parent / f"models/{module}.py").read_text("utf-8")
    assert f"class {class_name}(" in source and "cont = self._model_generate(" in source
    output = {
        "VLLM": SimpleNamespace(outputs=[SimpleNamespace(finish_reason=reason)]),
        "SGLangLM": {"meta_info": {"finish_reason": {"type": reason}}},
    }[class_name]

    def generate_until(self, requests):
        for request, _ in zip(requests, self._model_generate(requests), strict=True):
            self.cache_hook.add_partial("generate_until", request.args, REMARK)
        return [REMARK] * len(requests)

    methods = {"generate_until": generate_until, "_model_generate": lambda _, r: [output] * len(r)}
    backend = type(class_name, (StubLM,), methods)()
    assert {truncated for _, truncated in run_backend(backend, 99)} == {reason == "length"}


@pytest.mark.parametrize("options", [{}, {"think_end_token": "</think>"}])
def test_think_end_token_does_not_change_a_prediction(options):
    template = read_trl_template("qwen3_5_think")
    script = "Hm.</think>\n\nThe tweet is negative. Some would say it is neutral."
    assert run_script(script, 1, template, **options) == ("negative", 0)
    assert run_script(script, 0, template, **options) == ("negative", 1)


def test_think_end_token_can_name_an_unknown_marker():
    script = "The sentiment is positive. Or not.<done>negative"
    assert run_script(script, 1, think_end_token="<done>") == ("negative", 0)


@pytest.mark.parametrize("backend_class", [HFLM, FastHFLM])
def test_the_models_generation_config_does_not_override_the_token_limit(backend_class):
    backend = create_tiny_backend(backend_class=backend_class)
    arguments = {"limit": 1, "gen_kwargs": {"max_gen_toks": 6}}
    expected = get_samples(evaluate_sample_file("afrisenti_gen_custom", backend, **arguments))
    backend.model.generation_config.max_new_tokens = 2
    samples = get_samples(evaluate_sample_file("afrisenti_gen_custom", backend, **arguments))
    assert samples == expected
    assert backend.model.generation_config.max_new_tokens == 2


def test_a_response_that_is_reported_twice_keeps_its_flag():
    """hf-fast reports a response again after falling back to `HFLM`."""
    backend = create_tiny_backend(backend_class=type("Scripted", (ScriptedHFLM, FastHFLM), {}))
    backend.script, backend.engine_class = "<|im_start|>" * 20 + REMARK, None
    assert run_backend(backend, 30, limit=2) == {("unparsed", 1)}
