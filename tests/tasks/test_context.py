import re

import pytest
from lm_eval.models.huggingface import HFLM
from stubs import evaluate_sample_file, get_samples, run_evaluation
from tiny_models import create_tiny_backend

from afrisenti_tasks import AfriSentiError

OVERFLOW_MESSAGE = re.compile(r"needs ([\d,]+) tokens.* limit is ([\d,]+)\. .*fits is (\d+)\.")


class UncallableHFLM(HFLM):
    def _model_call(self, *args, **kwargs):
        pytest.fail("The model was called.")

    _model_generate = _model_call


@pytest.mark.parametrize("prefix", ["afrisenti", "afrisenti_gen"])
def test_overflow_reports_the_largest_shot_count_that_fits_every_task(prefix):
    def run_with_shots(shot_count, backend_class):
        backend = create_tiny_backend(context_length=256, backend_class=backend_class)
        tasks = f"{prefix}_amh,{prefix}_tso,{prefix}_yor"
        return run_evaluation(tasks, backend, num_fewshot=shot_count, limit=2)

    with pytest.raises(AfriSentiError) as error:
        run_with_shots(12, UncallableHFLM)
    needed, limit, shot_count = map(int, OVERFLOW_MESSAGE.search(str(error.value)).groups())
    assert needed > limit == 256
    assert run_with_shots(shot_count, HFLM)["n-shot"][f"{prefix}_yor"] == shot_count > 0
    with pytest.raises(AfriSentiError, match=f"fits is {shot_count}"):
        run_with_shots(shot_count + 1, UncallableHFLM)


def test_the_reported_token_count_is_exact():
    backend = create_tiny_backend()
    samples = get_samples(evaluate_sample_file("afrisenti_custom", backend))
    expected = max(
        len(backend.tokenizer.encode(prompt + word))
        for sample in samples
        for prompt, *words in sample["arguments"]
        for word in words
    )
    exact_fit = evaluate_sample_file("afrisenti_custom", create_tiny_backend(max_length=expected))
    assert get_samples(exact_fit) == samples
    with pytest.raises(AfriSentiError, match=f"needs {expected} tokens.*not even 0"):
        evaluate_sample_file("afrisenti_custom", create_tiny_backend(max_length=expected - 1))


def test_a_token_limit_beyond_the_context_raises_an_error():
    backend = create_tiny_backend(context_length=2048, backend_class=UncallableHFLM)
    with pytest.raises(AfriSentiError, match=r"needs 4,[12]\d\d tokens.*2,048.*lower max_gen_toks"):
        evaluate_sample_file("afrisenti_gen_custom", backend, gen_kwargs={"max_gen_toks": 4096})
