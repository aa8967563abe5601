import json
import shutil

import pytest
from encoders import save_tiny_encoder
from sklearn.metrics import f1_score
from training_commands import fine_tune_encoder, invoke_train, read_recipe, train_ngram_model
from transformers import AutoModelForSequenceClassification

from afrisenti_tasks import AfriSentiError
from afrisenti_tasks.benchmark.data import load_split
from afrisenti_tasks.benchmark.labels import AFRISENTI_LABELS
from afrisenti_tasks.classifiers.recipe_file import FORMAT_VERSION


@pytest.fixture(scope="module")
def base_model(tmp_path_factory):
    return save_tiny_encoder(tmp_path_factory.mktemp("base"), "BertModel")


def test_command_reports_model_at_majority_class_baseline(tmp_path):
    base_model = save_tiny_encoder(tmp_path / "base")
    model = AutoModelForSequenceClassification.from_pretrained(base_model)
    model.classifier.bias.data[AFRISENTI_LABELS.index("positive")] = 100
    model.save_pretrained(base_model)
    assert "no better than" in invoke_train(tmp_path / "model", "--model", base_model, "--epochs=1")
    gold_labels = [document["label"] for document in load_split("tso", "dev")]
    expected = f1_score(gold_labels, ["positive"] * len(gold_labels), average="weighted")
    assert read_recipe(tmp_path / "model")["dev_constant_weighted_f1"] == pytest.approx(expected)
    assert "no better than" not in invoke_train(tmp_path / "ngram", "--method", "ngram")


def test_training_reads_only_train_and_dev_files_of_its_languages(
    generated_data, tmp_path, base_model, monkeypatch
):
    for name in ("data/tso/train.tsv", "data/tso/dev.tsv", "SubtaskA/dev/ts_dev.tsv"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(generated_data / name, tmp_path / name)
    monkeypatch.setenv("AFRISENTI_DATA_DIR", str(tmp_path))
    assert fine_tune_encoder(tmp_path / "model", base_model, "--epochs", 1)["train_tweets"] == 90


def test_placeholder_output_skips_finished_languages(tmp_path):
    train_ngram_model(tmp_path / "@lang", languages="TS")
    modification_time = (tmp_path / "tso/recipe.json").stat().st_mtime_ns
    train_ngram_model(tmp_path / "@lang", languages="swa, tso")
    assert (tmp_path / "tso/recipe.json").stat().st_mtime_ns == modification_time
    assert read_recipe(tmp_path / "swa")["recipe"]["languages"] == ["swa"]


def test_placeholder_output_skips_language_finished_in_format_1(tmp_path):
    path = train_ngram_model(tmp_path / "tso") / "recipe.json"
    recipe = {"languages": ["tso"], "method": "ngram", "seed": 0}
    recipe |= dict.fromkeys(["oversample", "limit", "encoder"])
    path.write_text(json.dumps({"format": 1, "recipe": recipe}), "utf-8")
    train_ngram_model(tmp_path / "@lang", languages="swa,tso")
    assert [read_recipe(tmp_path / code)["format"] for code in ("tso", "swa")] == [
        1,
        FORMAT_VERSION,
    ]
    train_ngram_model(tmp_path / "@lang", "--force", languages="swa,tso")
    assert read_recipe(tmp_path / "tso")["format"] == FORMAT_VERSION


def test_unfinished_run_of_format_2_resumes_with_original_text_form(tmp_path):
    (tmp_path / "model.unfinished").mkdir()
    content = json.dumps({"format": 2, "recipe": {"languages": ["hau"], "method": "ngram"}})
    (tmp_path / "model.unfinished/recipe.json").write_text(content, "utf-8")
    with pytest.raises(AfriSentiError, match=r"other settings \(text_form=original\)"):
        train_ngram_model(tmp_path / "model", languages="hau")
    train_ngram_model(tmp_path / "model", "--text-form", "original", languages="hau")
    assert [path.name for path in tmp_path.iterdir()] == ["model"]


def test_limit_that_removes_label_raises_error(official_data, tmp_path):
    with pytest.raises(AfriSentiError, match="got 30, which leaves pcm with no neutral tweet"):
        train_ngram_model(tmp_path / "model", "--limit", 30, languages="pcm")


@pytest.mark.parametrize(
    ("languages", "options", "message"),
    [
        ("hau,tir", "", "got tir, a zero-shot language"),
        ("or", "", "got orm, a zero-shot language"),
        ("xho", "", "'xho'"),
        (None, "", "--languages, --train-file or both"),
        ("tso", "--dev-file dev.csv", "require --train-file"),
        ("tso", "--labels a,b", "require --train-file"),
        ("tso", "--text-column body", "require --train-file"),
        (None, "--train-file {base}/missing.csv", "missing.csv"),
        ("tso", "--method ngram --epochs 2", "--epochs requires --method full or lora"),
        ("tso", "--method ngram --model {base}", "--model requires --method full or lora or probe"),
        ("tso", "--method probe --adapt-to tir", "full or lora, got --method probe"),
        ("tso", "--method probe --model {base}/missing", "Cannot load"),
        ("tso", "--method lora --refit", "--refit requires --method probe or ngram, got lora"),
        ("tso", "--language-adapter {base}", "--language-adapter requires --method lora, got"),
        ("tso", "--method lora --language-adapter {base}", "Expected a language adapter in"),
        ("tso", "--method lora --model x --language-adapter x --adapt-to tir", "got both"),
        ("tso", "--method lora --prefix query:", "--prefix requires --method probe"),
        ("tso", "--method probe --model {base} --prefix 12345 --max-length 8", "got 5 tokens"),
        ("tso", "--method probe --refit --dev-languages tir", "cannot be combined"),
        ("tso", "--learning-rate nan", "must be finite and > 0, got nan"),
        ("tso", "--model {base}/missing", "Cannot load"),
        ("tso", "--model {base} --frozen-layers 2", "below the model's 2 layers, got 2"),
        ("tso", "--model {base} --adapt-to tir", "masked-LM head"),
        ("tso", "--model {base} --adapt-to {base}/missing", "Cannot read"),
    ],
)
def test_invalid_options_raise_error_and_write_nothing(
    tmp_path, base_model, languages, options, message
):
    flags = options.format(base=base_model).split()
    with pytest.raises(AfriSentiError, match=message):
        invoke_train(tmp_path / "model", *flags, languages=languages)
    assert list(tmp_path.iterdir()) == []
