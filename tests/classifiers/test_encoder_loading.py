import peft
import pytest
import torch
from encoders import (
    VOCABULARY,
    compute_reference_scores,
    evaluate_classifier,
    save_tiny_encoder,
    stack_scores,
)
from transformers import AutoModelForSequenceClassification, AutoTokenizer

from afrisenti_tasks import AfriSentiError
from afrisenti_tasks.classifiers.loading import LoadingOptions
from afrisenti_tasks.classifiers.pretrained import load_model
from afrisenti_tasks.classifiers.repository import Repository

GENERIC_NAMES = ["LABEL_0", "LABEL_1", "LABEL_2"]
LABELS_ARGUMENT = "labels=negative+positive+neutral"
REVERSED_LABELS_ARGUMENT = "labels=neutral+positive+negative"
ADDED_TOKENS = ["an", "da"]  # both occur in the sample file
ADDED_TOKEN_IDS = [len(VOCABULARY), len(VOCABULARY) + 1]


def save_random_adapter(directory, base_directory, task_type="SEQ_CLS"):
    model = AutoModelForSequenceClassification.from_pretrained(base_directory)
    config = peft.LoraConfig(task_type=task_type, init_lora_weights=False)
    peft_model = peft.get_peft_model(model, config)
    peft_model.save_pretrained(directory)
    return peft_model


def save_adapter_with_added_tokens(
    directory, save_embedding_layers="auto", pad_to_multiple_of=None, **lora_options
):
    """Save a base model in `directory / "base"`, and its adapter in `directory / "adapter"`."""
    base_directory = save_tiny_encoder(directory / "base")
    tokenizer = AutoTokenizer.from_pretrained(base_directory)
    tokenizer.add_tokens(ADDED_TOKENS)
    model = AutoModelForSequenceClassification.from_pretrained(base_directory)
    model.resize_token_embeddings(len(tokenizer), pad_to_multiple_of, mean_resizing=False)
    peft_model = peft.get_peft_model(model, peft.LoraConfig(task_type="SEQ_CLS", **lora_options))
    for parameter in peft_model.parameters():
        if parameter.requires_grad:
            torch.nn.init.normal_(parameter, std=0.3)
    peft_model.save_pretrained(directory / "adapter", save_embedding_layers=save_embedding_layers)
    tokenizer.save_pretrained(directory / "adapter")
    return peft_model


@pytest.mark.filterwarnings("ignore:Setting `save_embedding_layers`")
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"pad_to_multiple_of": 64},
        {"modules_to_save": ["word_embeddings"]},
        {"target_modules": ["query", "word_embeddings"]},
        {"trainable_token_indices": ADDED_TOKEN_IDS},
        {"trainable_token_indices": ADDED_TOKEN_IDS, "save_embedding_layers": False},
    ],
    ids="+".join,
)
def test_adapter_with_added_tokens_matches_peft(tmp_path, options):
    peft_model = save_adapter_with_added_tokens(tmp_path, **options)
    scores = evaluate_classifier(f"pretrained={tmp_path}/adapter")
    expected = compute_reference_scores(peft_model, tmp_path / "adapter", scores)
    assert stack_scores(scores) == pytest.approx(expected, abs=1e-4)


def test_adapter_without_embeddings_of_added_tokens_raises_error(tmp_path):
    save_adapter_with_added_tokens(tmp_path, save_embedding_layers=False)
    with pytest.raises(AfriSentiError, match=f"below {len(VOCABULARY)}, got .*save_embedding"):
        evaluate_classifier(f"pretrained={tmp_path}/adapter")


def test_adapter_without_tokenizer_of_added_tokens_raises_error(tmp_path):
    save_adapter_with_added_tokens(tmp_path, save_embedding_layers=True)
    for path in tmp_path.glob("adapter/tokenizer*"):
        path.unlink()
    with pytest.raises(AfriSentiError, match="Save the tokenizer with the adapter"):
        evaluate_classifier(f"pretrained={tmp_path}/adapter")


def test_generic_output_names_require_labels_argument(tmp_path):
    generic = save_tiny_encoder(tmp_path / "generic", output_names=GENERIC_NAMES)
    with pytest.raises(AfriSentiError, match=r"LABEL_0.*labels="):
        evaluate_classifier(f"pretrained={generic}")
    with pytest.raises(AfriSentiError, match="labels of its 3 outputs"):
        evaluate_classifier(f"pretrained={generic},labels=negative+positive")
    scores = evaluate_classifier(f"pretrained={generic},{REVERSED_LABELS_ARGUMENT}")
    expected = evaluate_classifier(f"pretrained={save_tiny_encoder(tmp_path / 'named')}")
    assert stack_scores(scores)[:, ::-1] == pytest.approx(stack_scores(expected))


def test_adapter_matches_peft_with_recorded_or_explicit_base(tmp_path):
    base = save_tiny_encoder(tmp_path / "base", "BertModel", GENERIC_NAMES)
    peft_model = save_random_adapter(tmp_path / "adapter", base)
    scores = evaluate_classifier(f"pretrained={tmp_path}/adapter,{LABELS_ARGUMENT}")
    expected = compute_reference_scores(peft_model, base, scores)
    assert stack_scores(scores) == pytest.approx(expected, abs=1e-4)
    base.rename(tmp_path / "moved")
    model_args = f"pretrained={tmp_path}/moved,peft={tmp_path}/adapter,{LABELS_ARGUMENT}"
    assert evaluate_classifier(model_args) == scores


def test_labels_argument_of_adapter_overrides_output_names_of_base(tmp_path):
    save_random_adapter(tmp_path / "adapter", save_tiny_encoder(tmp_path / "base"))
    scores = evaluate_classifier(f"pretrained={tmp_path}/adapter,{REVERSED_LABELS_ARGUMENT}")
    expected = evaluate_classifier(f"pretrained={tmp_path}/adapter")
    assert stack_scores(scores)[:, ::-1] == pytest.approx(stack_scores(expected))


def test_peft_argument_rejects_full_model(tmp_path):
    save_tiny_encoder(tmp_path)
    with pytest.raises(AfriSentiError, match="peft must be an adapter"):
        evaluate_classifier(f"pretrained={tmp_path},peft={tmp_path}")


def test_missing_head_weights_raise_error(tmp_path):
    base = save_tiny_encoder(tmp_path / "base", "BertModel")
    masked_lm = save_tiny_encoder(tmp_path / "masked_lm", "BertForMaskedLM")
    save_random_adapter(tmp_path / "no_head", base, task_type=None)
    save_random_adapter(tmp_path / "no_pooler", masked_lm)
    for name in ("base", "masked_lm", "no_head", "no_pooler"):
        with pytest.raises(AfriSentiError, match="no trained classification head"):
            evaluate_classifier(f"pretrained={tmp_path / name}")


def test_missing_tokenizer_or_truncated_weights_raise_error(tmp_path):
    for path in save_tiny_encoder(tmp_path).glob("tokenizer*"):
        path.unlink()
    with pytest.raises(AfriSentiError, match="no tokenizer"):
        evaluate_classifier(f"pretrained={tmp_path}")
    (tmp_path / "model.safetensors").write_bytes(b"truncated")
    with pytest.raises(AfriSentiError, match="Cannot load"):
        evaluate_classifier(f"pretrained={tmp_path}")


@pytest.mark.parametrize(("dtype", "expected"), [("auto", "float32"), ("float16", "float16")])
def test_float16_checkpoint_runs_in_float32_on_cpu_by_default(tmp_path, dtype, expected):
    model = AutoModelForSequenceClassification.from_pretrained(save_tiny_encoder(tmp_path / "base"))
    model.half().save_pretrained(tmp_path / "half")
    repository, options = (
        Repository(str(tmp_path / "half")),
        LoadingOptions(dtype=dtype, device="cpu"),
    )
    model, _ = load_model(AutoModelForSequenceClassification, repository, options)
    assert model.dtype == getattr(torch, expected)
