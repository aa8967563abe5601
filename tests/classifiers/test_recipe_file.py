import json

import pytest
from encoders import evaluate_classifier, save_tiny_encoder
from training_commands import train_ngram_model

from afrisenti_tasks import AfriSentiError
from afrisenti_tasks.classifiers.recipe_file import FORMAT_VERSION


@pytest.mark.parametrize("format_version", [FORMAT_VERSION + 1, 0, "1", None])
@pytest.mark.parametrize("create_model", [train_ngram_model, save_tiny_encoder])
def test_unsupported_format_is_neither_loaded_nor_replaced(tmp_path, create_model, format_version):
    directory = create_model(tmp_path / "model")
    content = json.dumps({"format": format_version, "recipe": {}})
    (directory / "recipe.json").write_text(content, "utf-8")
    message = rf"recipe\.json: format must be .* got {format_version!r}"
    with pytest.raises(AfriSentiError, match=message):
        evaluate_classifier(f"pretrained={directory}")
    with pytest.raises(AfriSentiError, match=message):
        train_ngram_model(directory, "--force")


@pytest.mark.parametrize("content", [b"", b"[]", b'{"format": "onnx"}', b"\xff"])
def test_recipe_file_of_another_program_does_not_affect_loading(tmp_path, content):
    expected = evaluate_classifier(f"pretrained={save_tiny_encoder(tmp_path)}")
    (tmp_path / "recipe.json").write_bytes(content)
    assert evaluate_classifier(f"pretrained={tmp_path}") == expected
