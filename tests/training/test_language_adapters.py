import shutil

import numpy as np
import peft
import pytest
import torch
from encoders import compute_reference_scores, evaluate_classifier, save_tiny_encoder, stack_scores
from safetensors.torch import load_file
from sklearn.metrics import f1_score
from stubs import SAMPLE, invoke_cli
from training_commands import fine_tune_encoder, invoke_train, read_recipe
from transformers import AutoModelForSequenceClassification, AutoTokenizer

from afrisenti_tasks import AfriSentiError
from afrisenti_tasks.backends.classifier import ClassifierLM
from afrisenti_tasks.benchmark.data import load_split
from afrisenti_tasks.benchmark.labels import AFRISENTI_LABELS
from afrisenti_tasks.classifiers.language_adapter import LanguageAdapter
from afrisenti_tasks.training import adapter_stack, trainer
from afrisenti_tasks.training.masked_lm import split_texts

LANGUAGES = ("swa", "tso", "orm", "tir")


def invoke_adapt(text, base_model, output, *options):
    arguments = ["--model", base_model, "--output", output, "--learning-rate", 0.02, *options]
    return invoke_cli("adapt", text, *arguments)


@pytest.fixture(scope="module", autouse=True)
def disable_bfloat16():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(trainer, "CPU_HAS_BFLOAT16", False)
        yield


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    """An encoder in `base`, an adapter per language in `adapters`, and a task adapter in `task`."""
    directory = tmp_path_factory.mktemp("adapters")
    base_model = save_tiny_encoder(directory / "base", "XLMRobertaForMaskedLM")
    for language in LANGUAGES:
        invoke_adapt(language, base_model, directory / "adapters/@lang", "--limit", 32)
    options = ["--method", "lora", "--language-adapter", directory / "adapters/@lang"]
    invoke_train(directory / "task", *options, "--learning-rate", 0.01, languages="swa,tso")
    fine_tune_encoder(directory / "plain", base_model, "--method", "lora", "--limit", 10)
    return directory


def format_model_args(directory, adapter="adapters/@lang"):
    return f"pretrained={directory}/task,language_adapter={directory}/{adapter}"


def load_reference_model(directory, language):
    """Return both adapters as plain PEFT stacks them, without merging."""
    model = AutoModelForSequenceClassification.from_pretrained(directory / "base", num_labels=3)
    model = peft.PeftModel.from_pretrained(model, directory / "adapters" / language)
    model.load_adapter(directory / "task", "task")
    model.base_model.set_adapter(["default", "task"])
    return model


def test_each_track_is_scored_with_adapter_of_its_language(directory):
    scores = evaluate_classifier(format_model_args(directory), "afrisenti_subtask_c")
    for language, other_language in [("orm", "tir"), ("tir", "orm")]:
        tweets = [document["tweet"] for document in load_split(language, "test")]
        actual = np.array([scores[tweet] for tweet in tweets])
        expected, unexpected = (
            compute_reference_scores(load_reference_model(directory, c), directory / "task", tweets)
            for c in (language, other_language)
        )
        assert actual == pytest.approx(expected, abs=1e-3)
        assert actual != pytest.approx(unexpected, abs=1e-2)


def test_scoring_reproduces_dev_score_of_training(directory):
    gold_labels, predictions = [], []
    for language in ("swa", "tso"):
        task = f"afrisenti_{language}"
        scores = evaluate_classifier(format_model_args(directory), task, {"split": "dev"})
        for document in load_split(language, "dev"):
            gold_labels.append(document["label"])
            predictions.append(AFRISENTI_LABELS[np.argmax(scores[document["tweet"]])])
    expected = f1_score(gold_labels, predictions, average="weighted")
    assert read_recipe(directory / "task")["dev_weighted_f1"] == pytest.approx(expected)


@torch.no_grad()
def test_each_row_of_a_training_batch_uses_adapter_of_its_index(directory):
    model = AutoModelForSequenceClassification.from_pretrained(directory / "base", num_labels=3)
    pattern = str(directory / "adapters/@lang")
    adapters = [LanguageAdapter.from_pattern(pattern, language) for language in LANGUAGES]
    adapter_stack.stack_language_adapters(model, adapters)
    model = peft.PeftModel.from_pretrained(model, directory / "task")
    adapter_stack.accept_adapter_indices(model)
    input_ids = torch.randint(5, 60, (5, 9), generator=torch.Generator().manual_seed(0))
    indices = [3, 0, 0, 2, 1]
    actual = model(input_ids=input_ids, adapter_index=torch.tensor(indices)).logits
    for row, index in enumerate(indices):
        expected = load_reference_model(directory, LANGUAGES[index])(input_ids=input_ids).logits
        assert actual[row].tolist() == pytest.approx(expected[row].tolist(), abs=1e-4)


def test_omitted_adapter_is_reported_and_changes_fingerprint(directory, caplog):
    scores = evaluate_classifier(f"pretrained={directory}/task")
    assert "scores custom without one" in caplog.text
    with_adapter = evaluate_classifier(format_model_args(directory, "adapters/orm"))
    assert stack_scores(scores) != pytest.approx(stack_scores(with_adapter), abs=1e-2)
    arguments = [format_model_args(directory, f"adapters/{name}") for name in ("orm", "@lang")]
    models = map(ClassifierLM.create_from_arg_string, [*arguments, f"pretrained={directory}/task"])
    assert len({model.get_fingerprint() for model in models}) == 3


def test_encoder_is_identified_by_weights_and_not_by_name_or_dtype(directory, tmp_path):
    model_args = f"peft={directory}/task,language_adapter={directory}/adapters/orm,pretrained="
    copy = shutil.copytree(directory / "base", tmp_path / "copy")
    assert len(evaluate_classifier(f"{model_args}{copy},dtype=float16")) == 18
    other_model = save_tiny_encoder(tmp_path / "other", "XLMRobertaForMaskedLM", seed=1)
    message = r"requires the encoder .*base, got .*other, which has other weights"
    with pytest.raises(AfriSentiError, match=message):
        evaluate_classifier(f"{model_args}{other_model}")
    options = ["--method", "lora", "--language-adapter", directory / "adapters/@lang"]
    with pytest.raises(AfriSentiError, match=message):
        fine_tune_encoder(tmp_path / "task", other_model, *options)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["copy", "other"]


@pytest.mark.parametrize(
    ("model_args", "message"),
    [
        ("pretrained={0}/task,language_adapter={0}/adapters/@lang", "custom, got no such direc"),
        ("pretrained={0}/task,language_adapter={0}/task", "task, got other content"),
        ("pretrained={0}/adapters/orm", "got the language adapter"),
        ("pretrained={0}/plain,language_adapter={0}/adapters/orm", "requires a task adapter"),
        ("pretrained={1},language_adapter={0}/adapters/orm", "requires a task adapter"),
    ],
)
def test_misplaced_adapter_raises_error(directory, tmp_path, model_args, message):
    with pytest.raises(AfriSentiError, match=message):
        evaluate_classifier(model_args.format(directory, save_tiny_encoder(tmp_path)))


@pytest.mark.parametrize("seed", range(3))
def test_long_lines_are_split_without_losing_tokens(directory, seed):
    tokenizer, rng = AutoTokenizer.from_pretrained(directory / "base"), np.random.default_rng(seed)
    texts = [" ".join(map(str, rng.integers(1000, size=size))) for size in rng.integers(1, 400, 9)]
    sequences = [sequence.tolist() for sequence in split_texts(texts, tokenizer, 16)]
    assert max(map(len, sequences)) == 16
    assert {(s[0], s[-1]) for s in sequences} == {(tokenizer.cls_token_id, tokenizer.sep_token_id)}
    expected = tokenizer(" ".join(texts), add_special_tokens=False)["input_ids"]
    assert [token for sequence in sequences for token in sequence[1:-1]] == expected


def test_interrupted_adaptation_resumes_to_same_weights(directory, tmp_path, monkeypatch):
    text, steps = shutil.copy(SAMPLE, tmp_path / "text.txt"), []
    invoke_adapt(text, directory / "base", tmp_path / "expected", "--batch-size", 8)
    losses = read_recipe(tmp_path / "expected")["losses"]
    assert losses[-1] < losses[0]

    def interrupt_once(self, args, state, control, **_):
        steps.append(state.global_step)
        control.should_save |= state.global_step == 4
        if steps == [1, 2, 3, 4, 5]:
            raise InterruptedError

    monkeypatch.setattr(trainer._PeriodicSaveCallback, "on_step_end", interrupt_once)
    arguments = [directory / "base", tmp_path / "resumed", "--batch-size", 8]
    with pytest.raises(InterruptedError):
        invoke_adapt(text, *arguments)
    text.write_text("Another text.", encoding="utf-8")
    with pytest.raises(AfriSentiError, match=r"other settings \(content_hash"):
        invoke_adapt(text, *arguments)
    invoke_adapt(SAMPLE, *arguments)
    assert steps[:7] == [1, 2, 3, 4, 5, 5, 6]
    actual, expected = (
        load_file(tmp_path / name / "adapter_model.safetensors") for name in ("resumed", "expected")
    )
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)
    with pytest.raises(AfriSentiError, match="Pass --force"):
        invoke_adapt(SAMPLE, *arguments)


def test_training_neither_replaces_an_adapter_nor_resumes_over_another(
    directory, tmp_path, monkeypatch
):
    def interrupt_after_checkpoint(self, args, state, control, **_):
        control.should_save = True
        if state.global_step == 2:
            raise InterruptedError

    adapter = shutil.copytree(directory / "adapters/orm", tmp_path / "adapter")
    options = ["--method", "lora", "--language-adapter", adapter]
    with pytest.raises(AfriSentiError, match="must not replace a language adapter"):
        invoke_train(adapter, *options, "--force")
    monkeypatch.setattr(trainer._PeriodicSaveCallback, "on_step_end", interrupt_after_checkpoint)
    with pytest.raises(InterruptedError):
        invoke_train(tmp_path / "task", *options)
    shutil.copytree(directory / "adapters/tir", adapter, dirs_exist_ok=True)
    with pytest.raises(AfriSentiError, match=r"other settings \(language_adapter_hash"):
        invoke_train(tmp_path / "task", *options)
