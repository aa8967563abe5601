"""The answer position and the signature, under the real chat templates of the `trl` package."""

import re

import hypothesis
import pytest
import torch
from hypothesis import strategies as st
from lm_eval.models.huggingface import HFLM
from stubs import (
    SAMPLE,
    SMOL,
    build_requests,
    create_task_manager,
    evaluate_sample_file,
    get_samples,
    get_signature,
)
from tiny_models import TRL_TEMPLATES, create_tiny_backend, read_trl_template
from transformers import AutoTokenizer

from afrisenti_tasks import AfriSentiError
from afrisenti_tasks.backends.hf_fast.backend import FastHFLM

TEMPLATE_NAMES = sorted(path.stem for path in TRL_TEMPLATES.glob("*.jinja"))
# These render only lists of content parts, and omit a message that is plain text.
MULTIMODAL_ONLY = re.compile(r"(idefics\d|llava_next|smolvlm)(_training)?")
# What precedes a final answer, by template name. Any other template needs nothing added.
EXPECTED_SUFFIXES = {
    r"deepseek_r1_distill|deepseekv3": "<｜Assistant｜><think>\n\n</think>\n\n",  # noqa: RUF001
    r"deepseekv4.*": "<｜Assistant｜></think>",  # noqa: RUF001
    r"glm4_7|glm5|glm5_1": "<|assistant|></think>",
    r"glm4moe": "/nothink<|assistant|>\n<think></think>\n",
    r"glm5_[23].*": "<|assistant|><think></think>",
    r"gptoss": "<|start|>assistant<|channel|>final<|message|>",
    r"inkling": "<|message_model|><|content_text|>",
    r"laguna|laguna_v2": "<assistant>\n</think>\n",
    r"laguna_v4": "<assistant></think>",
    r"lfm2_2_5_v[35]|lfm3.*|nemotron_3.*": "assistant\n<think></think>",
    r"minicpm5|qwen3|qwen3_(v2|5_think|6.*|8.*|instruct_2507_v2|thinking_2507)": (
        "assistant\n<think>\n\n</think>\n\n"
    ),
    r"mistral|mistral_v2|mistral_7b_v0_3": "[/INST] ",
    r"muse_.*": "<|start|>assistant to=user<|message|>",
    r"olmo3_think.*": "assistant\n<think></think>\n\n",
    r"smollm3.*": "assistant\n<think>\n\n</think>\n",
    r"smolvlm_v2": "Assistant: ",
}
# HEADER starts a finished assistant turn, and PROMPT ends the generation prompt.
TEMPLATE_SKELETON = (
    "{% for m in messages %}[{{ m.role }}]{% if m.role == 'assistant' %}HEADER{% endif %}"
    "{{ m.content }}[end]{% endfor %}{% if add_generation_prompt %}[assistant]PROMPT{% endif %}"
)


@pytest.fixture(scope="module")
def backend():
    return create_tiny_backend()


def build_first_request(backend, template, task="afrisenti_hau", shot_count=0):
    backend.tokenizer.chat_template = template
    chat = {"apply_chat_template": True, "chat_template": backend.apply_chat_template}
    return build_requests(task, shot_count, limit=1, fewshot_as_multiturn=True, **chat)[0]


@pytest.fixture(scope="module")
def tasks():
    manager = create_task_manager(file=SAMPLE, shots_from="hau")
    return manager.load(["afrisenti_custom", "afrisenti_gen_custom"])["tasks"].values()


@pytest.mark.parametrize("name", TEMPLATE_NAMES)
def test_labels_are_scored_at_the_answer_position(backend, tasks, name):
    backend.tokenizer.chat_template = read_trl_template(name)
    document = {"tweet": "Ina kwana"}

    def render_prompts(shot_count):
        return [
            task.fewshot_context(
                document, shot_count, None, True, True, backend.apply_chat_template
            )
            for task in tasks
        ]

    if MULTIMODAL_ONLY.fullmatch(name):
        with pytest.raises(AfriSentiError, match="afrisenti_gen_"):
            render_prompts(1)
        return
    family = name.removesuffix("_training")
    suffixes = [
        text for pattern, text in EXPECTED_SUFFIXES.items() if re.fullmatch(pattern, family)
    ]
    for shot_count in (3, 0):
        prompt, generation_prompt = render_prompts(shot_count)
        assert "Tweet: Ina kwana\nSentiment:" in prompt
        assert prompt.count("Tweet: ") == shot_count + 1
        if suffixes:
            assert prompt.endswith(suffixes[0])
        else:
            assert prompt.rpartition("Ina kwana")[2] == generation_prompt.rpartition("Ina kwana")[2]


@pytest.mark.parametrize(
    ("header", "generation_prompt", "expected"),
    [
        ("<ponder></ponder>", "<ponder>", "<ponder></ponder>"),
        ("<lane>reply<go>", "", "<lane>reply<go>"),
        ("", "<ponder></ponder>", "<ponder></ponder>"),
        ("", "[THINK]", "[THINK][/THINK]\n\n"),
        ("", "<|START_THINKING|>", "<|START_THINKING|><|END_THINKING|>\n\n"),
        (
            "{% if m.reasoning_content %}<ponder>{{ m.reasoning_content }}<done>{% endif %}",
            "<ponder>",
            "<ponder><done>",
        ),
    ],
)
def test_the_rule_holds_for_other_markers(backend, header, generation_prompt, expected):
    template = TEMPLATE_SKELETON.replace("HEADER", header).replace("PROMPT", generation_prompt)
    assert build_first_request(backend, template).args[0].endswith(f"[end][assistant]{expected}")


@pytest.mark.parametrize(
    ("header", "generation_prompt"),
    [("", "<ponder>"), ("<think>", "<think>"), ("{{ raise_exception('') if loop.last }}", "")],
)
def test_an_unknown_answer_position_raises_an_error(backend, header, generation_prompt):
    template = TEMPLATE_SKELETON.replace("HEADER", header).replace("PROMPT", generation_prompt)
    with pytest.raises(AfriSentiError, match="Run afrisenti_gen_hau instead"):
        build_first_request(backend, template)
    assert (
        build_first_request(backend, template, "afrisenti_gen_hau")
        .args[0]
        .endswith(f"[assistant]{generation_prompt}")
    )


@pytest.mark.parametrize(
    "prompt_text", ["Tweet: {tweet}\nSentiment:", "{tweet}", "A {tweet} B {tweet}"]
)
@pytest.mark.parametrize("name", ["llama3", "qwen2_5"])  # only the first trims messages
def test_prompts_equal_a_direct_rendering_of_the_template(backend, tmp_path, name, prompt_text):
    backend.tokenizer.chat_template = read_trl_template(name)
    (tmp_path / "prompt.txt").write_text(prompt_text, "utf-8")
    manager = create_task_manager(prompt=tmp_path / "prompt.txt")
    task = manager.load("afrisenti_gen_hau")["tasks"]["afrisenti_gen_hau"]

    @hypothesis.given(st.text(" \n\"'<>{}%\\aሰ😀", min_size=1, max_size=12))
    def check_tweet(tweet):
        messages = [{"role": "user", "content": prompt_text.replace("{tweet}", tweet)}]
        prompt = task.fewshot_context(
            {"tweet": tweet}, 0, None, True, True, backend.apply_chat_template
        )
        assert prompt == backend.apply_chat_template(messages)

    check_tweet()


def test_the_instruction_survives_a_template_that_rejects_system_messages(backend):
    request = build_first_request(backend, read_trl_template("gemma"), shot_count=3)
    assert "<start_of_turn>user\nClassify the sentiment" in request.args[0]


@pytest.mark.parametrize("task", ["afrisenti_custom", "afrisenti_gen_custom"])
def test_the_signature_follows_the_rendered_template_but_not_its_date(task):
    def compute_signature(name, **template_arguments):
        backend = create_tiny_backend(
            read_trl_template(name), chat_template_args=template_arguments
        )
        arguments = {"apply_chat_template": True, "limit": 1, "gen_kwargs": {"max_gen_toks": 1}}
        return get_signature(evaluate_sample_file(task, backend, **arguments))

    assert compute_signature("qwen3") != compute_signature("qwen3", enable_thinking=False)
    dated = [compute_signature("llama3_1", date_string=d) for d in ("1 Jan 2025", "26 Jul 2026")]
    assert dated[0] == dated[1] != compute_signature("llama3")


@pytest.mark.parametrize("name", ["gemma", "mistral_v3", "llama3"])
def test_a_system_instruction_reaches_the_model_under_any_template(name):
    backend = create_tiny_backend(read_trl_template(name))
    arguments = {"apply_chat_template": True, "system_instruction": "Be brief.", "limit": 1}
    (sample,) = get_samples(evaluate_sample_file("afrisenti_custom", backend, **arguments))
    assert sample["arguments"][0][0].count("Be brief.") == 1


@pytest.mark.parametrize("backend_class", [HFLM, FastHFLM])
def test_a_line_break_that_merges_with_the_header_is_not_lost(backend_class):
    """As in the tokenizers of Llama 3 and Olmo 3, `>` and the line breaks are one token."""
    tokenizer = AutoTokenizer.from_pretrained(SMOL)
    tokenizer.add_tokens([">\n\n"])
    tokenizer.chat_template = read_trl_template("olmo3_think")
    backend = create_tiny_backend(backend_class=backend_class, tokenizer=tokenizer)
    run = evaluate_sample_file("afrisenti_custom", backend, limit=1, apply_chat_template=True)
    (sample,) = get_samples(run)
    prompt, *continuations = sample["arguments"][0]
    assert (prompt + continuations[0]).endswith("<think></think>\n\nnegative")
    totals = []
    for text in continuations:
        tokens = torch.tensor([tokenizer.encode(prompt + text)])
        totals.append(-backend.model(tokens, labels=tokens).loss.item() * (tokens.shape[1] - 1))
    (lower_case, _), (capitalised, _) = sample["resps"][0]
    assert lower_case - capitalised == pytest.approx(totals[0] - totals[1], abs=1e-2)
