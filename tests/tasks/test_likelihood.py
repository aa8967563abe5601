import math
from collections import Counter

import pytest
import torch
from stubs import (
    StubLM,
    build_requests,
    evaluate_sample_file,
    get_samples,
    get_signature,
    run_evaluation,
)
from tiny_models import create_tiny_backend

from afrisenti_tasks import AfriSentiError
from afrisenti_tasks.benchmark.labels import AFRISENTI_LABELS as LABELS

SWAHILI_PROMPT = """
instruction: Eleza hisia za ujumbe.
template: "Ujumbe: {tweet}\\nHisia:"
labels: {negative: hasi, positive: chanya, neutral: wastani}
"""


class TableLM(StubLM):
    """Looks up the log-likelihood of each continuation, which defaults to `default`."""

    def __init__(self, log_likelihoods, default=-math.inf):
        super().__init__()
        self.log_likelihoods, self.default = log_likelihoods, default

    def score_continuation(self, request):
        return self.log_likelihoods.get(request.args[1].strip(), self.default)


def count_predictions(run):
    return Counter(s["weighted_f1"][1] for samples in run["samples"].values() for s in samples)


def test_a_label_has_the_summed_probability_of_its_spellings():
    probabilities = {"negative": 0.3, "positive": 0.2, "Positive": 0.2, "Neutral": 0.1}
    model = TableLM({word: math.log(value) for word, value in probabilities.items()})
    (sample,) = get_samples(evaluate_sample_file("afrisenti_custom", model, limit=1))
    assert [math.exp(value) for value, _ in sample["filtered_resps"]] == pytest.approx(
        [0.3, 0.4, 0.1]
    )
    assert sample["weighted_f1"][1] == "positive"
    assert sample["arguments"][1][1:] == (" positive", " Positive")


def test_summed_likelihoods_agree_with_plain_transformers():
    backend = create_tiny_backend()
    run = evaluate_sample_file("afrisenti_custom", backend, limit=1)
    (sample,) = get_samples(run)
    prompt = sample["arguments"][0][0]
    prompt_length = len(backend.tokenizer.encode(prompt))
    for label, (log_likelihood, _) in zip(LABELS, sample["filtered_resps"], strict=True):
        expected = 0
        for word in (label, label.title()):
            tokens = torch.tensor(backend.tokenizer.encode(f"{prompt} {word}"))
            log_probabilities = backend.model(tokens[None]).logits[0, :-1].log_softmax(-1)
            expected += (
                log_probabilities.gather(1, tokens[1:, None])[prompt_length - 1 :].sum().exp()
            )
        assert log_likelihood == pytest.approx(expected.log().item(), abs=1e-4)


def test_a_label_follows_one_space_or_none_under_a_chat_template():
    plain = build_requests("afrisenti_tso", 3, limit=1)
    chat = {"apply_chat_template": True, "chat_template": StubLM().apply_chat_template}
    turns = build_requests("afrisenti_tso", 3, limit=1, fewshot_as_multiturn=True, **chat)
    words = ["negative", "Negative", "positive", "Positive", "neutral", "Neutral"]
    assert [request.args[1] for request in plain] == [f" {word}" for word in words]
    assert [request.args[1] for request in turns] == words
    flattened = turns[0].args[0].replace("<assistant>", " ").replace("<user>", "\n\n")
    assert flattened.strip() == plain[0].args[0]
    one_turn = build_requests("afrisenti_tso", 3, limit=1, system_instruction="Be brief.", **chat)
    assert one_turn[0].args[0] == f"<system>Be brief.<user>{plain[0].args[0]}<assistant>"


def test_ties_are_broken_reproducibly_and_favour_no_label():
    first, second = (run_evaluation("afrisenti_all", TableLM({}, default=-2.0)) for _ in range(2))
    assert first["samples"] == second["samples"]
    assert count_predictions(first) == pytest.approx(dict.fromkeys(LABELS, 280), abs=45)


def test_afrobench_prompts_give_ties_to_the_first_label():
    run = run_evaluation("afrisenti_hau", TableLM({}, default=-2.0), {"prompt": "afrobench_1"})
    assert count_predictions(run) == {"negative": 60}


@pytest.mark.parametrize(("value", "message"), [(-math.inf, "-inf for all"), (math.nan, "NaN")])
def test_likelihoods_that_support_no_prediction_raise_an_error(value, message):
    with pytest.raises(AfriSentiError, match=message):
        evaluate_sample_file("afrisenti_custom", TableLM({}, default=value))


def test_a_top_k_list_with_no_label_is_unparsed():
    model = TableLM({})
    model.top_logprobs = 20
    run = evaluate_sample_file("afrisenti_custom", model)
    assert run["results"]["afrisenti_custom"]["unparsed,none"] == 1
    assert run["results"]["afrisenti_custom"]["weighted_f1,none"] == 0
    assert "|logprobs:top20|" in get_signature(run)


@pytest.mark.parametrize("apply_chat_template", [True, False])
def test_a_chat_endpoint_raises_an_error_that_names_the_gen_task(apply_chat_template):
    arguments = {"model": "any", "base_url": "http://127.0.0.1:9/v1/chat/completions"}
    with pytest.raises(AfriSentiError, match="Run afrisenti_gen_subtask_b instead"):
        run_evaluation(
            "afrisenti_subtask_b",
            "local-chat-completions",
            model_args=arguments,
            apply_chat_template=apply_chat_template,
        )


def test_the_cot_prompt_raises_an_error_that_names_the_gen_task():
    with pytest.raises(AfriSentiError, match="Run afrisenti_gen_hau instead"):
        run_evaluation("afrisenti_hau", options={"prompt": "cot"})


def test_label_words_are_the_choices_and_the_answers_of_shots(tmp_path):
    (tmp_path / "swa.yaml").write_text(SWAHILI_PROMPT, "utf-8")
    options = {"prompt": tmp_path / "@lang.yaml"}
    run = run_evaluation("afrisenti_swa", TableLM({"Chanya": -1.0}), options, num_fewshot=3)
    arguments = get_samples(run)[0]["arguments"]
    assert [words for _, *words in arguments] == [
        [" hasi", " Hasi"],
        [" chanya", " Chanya"],
        [" wastani", " Wastani"],
    ]
    assert all(f"Hisia: {word}\n\n" in arguments[0][0] for word in ("hasi", "chanya", "wastani"))
    assert count_predictions(run) == {"positive": 60}
    assert run["results"]["afrisenti_swa"]["acc,none"] == 0.5


def test_a_label_that_extends_another_raises_an_error(tmp_path):
    (tmp_path / "prompt.yaml").write_text(SWAHILI_PROMPT.replace("wastani", "hasi kidogo"), "utf-8")
    with pytest.raises(AfriSentiError, match=r"(?i)hasi kidogo' starts with"):
        run_evaluation("afrisenti_swa", options={"prompt": tmp_path / "prompt.yaml"})
