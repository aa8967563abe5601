import pytest
import torch
from language_models import build_backends, build_instances, build_model


@pytest.mark.parametrize("name", ["llama", "qwen3_5_text", "t5", "openai-gpt"])
def test_labels_that_tie_in_bfloat16_are_separated(name):
    model = build_model(name, tie_word_embeddings=False).bfloat16()
    reference, backend = build_backends(model)
    first, second = backend.tok_encode("#$")
    # The two rows differ by one unit in the last digit of their smallest weight.
    weight = model.get_output_embeddings().weight.data
    weight[second] = weight[first]
    weight[second, weight[first].abs().argmin()] *= 1.01
    requests = build_instances("loglikelihood", [("Habari ya leo", "#"), ("Habari ya leo", "$")])
    (first_score, _), (second_score, _) = reference.loglikelihood(requests)
    assert first_score == second_score
    (first_score, _), (second_score, _) = backend.loglikelihood(requests)
    assert first_score != second_score


def test_scores_equal_a_float64_product_of_the_bfloat16_hidden_state():
    model = build_model("llama").bfloat16()
    _, backend = build_backends(model)
    hidden_states = []
    model.model.norm.register_forward_hook(lambda *arguments: hidden_states.append(arguments[2]))
    ((score, _),) = backend.loglikelihood(build_instances("loglikelihood", [("Habari", "#")]))
    logits = model.lm_head.weight.detach().double() @ hidden_states[-1][0, -1].double()
    (token,) = backend.tok_encode("#")
    assert score == pytest.approx(float(logits.log_softmax(dim=0)[token]), abs=1e-5)
    assert model(torch.tensor([[5]], device=model.device)).logits.dtype == torch.bfloat16
