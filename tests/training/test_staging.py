from pathlib import Path

import pytest
from filelock import FileLock
from training_commands import invoke_train, read_recipe, train_ngram_model

from afrisenti_tasks import AfriSentiError
from afrisenti_tasks.training import staging
from afrisenti_tasks.training.config import TrainingConfig
from afrisenti_tasks.training.run import train_models


def create_empty_paths(root, names):
    """Create an empty directory for each name that ends in a slash, and otherwise an empty file."""
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).mkdir() if name.endswith("/") else (root / name).touch()


def list_names(directory):
    return [path.name for path in directory.iterdir()]


def test_finished_model_is_replaced_only_with_force(tmp_path):
    output = train_ngram_model(tmp_path / "model", "--limit", 50)
    for limit in (50, 60):
        with pytest.raises(AfriSentiError, match="finished model"):
            train_ngram_model(output, "--limit", limit)
    assert read_recipe(output)["train_tweets"] == 50
    train_ngram_model(output, "--limit", 60, "--force")
    assert read_recipe(output)["train_tweets"] == 60
    assert list_names(tmp_path) == ["model"]


@pytest.mark.parametrize("name", ["notes.txt", "results/"])
def test_force_does_not_delete_other_files(tmp_path, name):
    output = train_ngram_model(tmp_path / "model")
    create_empty_paths(output, [name])
    with pytest.raises(AfriSentiError, match=f"would delete .*{name.rstrip('/')}"):
        train_ngram_model(output, "--force")
    with pytest.raises(AfriSentiError, match="did not write it"):
        train_ngram_model(tmp_path, "--force")
    assert (output / name).exists()


def test_force_does_not_replace_base_model(tmp_path):
    output = train_ngram_model(tmp_path / "model")
    with pytest.raises(AfriSentiError, match="--model and --output must differ"):
        invoke_train(output, "--model", output, "--force")


def test_model_written_by_another_run_during_training_is_kept(tmp_path):
    results = train_models(TrainingConfig(("swa", "tso"), "ngram"), tmp_path / "@lang", force=False)
    next(results)
    train_ngram_model(tmp_path / "tso", "--limit", 60)
    with pytest.raises(AfriSentiError, match="finished model"):
        next(results)
    assert read_recipe(tmp_path / "tso")["train_tweets"] == 60


def test_concurrent_run_with_same_output_raises_error(tmp_path):
    lock = FileLock(tmp_path / "model.unfinished.lock")
    with lock, pytest.raises(AfriSentiError, match="Another process"):
        train_ngram_model(tmp_path / "model")


def test_run_succeeds_where_held_lock_file_cannot_be_deleted(tmp_path, monkeypatch):
    def unlink_as_on_windows(path, **options):
        if path.suffix == ".lock":
            raise PermissionError(13, "The file is being used by another process", str(path))
        unlink(path, **options)

    unlink = Path.unlink
    monkeypatch.setattr(Path, "unlink", unlink_as_on_windows)
    assert read_recipe(train_ngram_model(tmp_path / "model"))["train_tweets"] == 90


def test_run_interrupted_while_writing_its_settings_leaves_nothing(tmp_path, monkeypatch):
    def truncate_and_interrupt(directory, _):
        (directory / "recipe.json").touch()
        assert not (tmp_path / "model.unfinished").exists()  # which a killed process would leave
        raise InterruptedError

    monkeypatch.setattr(staging, "write_recipe_file", truncate_and_interrupt)
    with pytest.raises(InterruptedError):
        train_ngram_model(tmp_path / "model")
    assert list_names(tmp_path) == []


def test_staging_directory_of_killed_run_does_not_block_training(tmp_path):
    recipe_path = train_ngram_model(tmp_path / "model") / "recipe.json"
    create_empty_paths(tmp_path / "new.unfinished", ["model/config.json"])
    recipe_path.rename(tmp_path / "new.unfinished/recipe.json")
    assert "config.json" not in list_names(train_ngram_model(tmp_path / "new"))
    assert sorted(list_names(tmp_path)) == ["model", "new"]


def test_unfinished_run_with_other_settings_is_discarded_only_with_force(tmp_path):
    create_empty_paths(tmp_path / "model.unfinished", ["task/checkpoint-3/model.safetensors"])
    (tmp_path / "model.unfinished/recipe.json").write_text('{"format": 4, "recipe": {}}', "utf-8")
    with pytest.raises(AfriSentiError, match="--force"):
        train_ngram_model(tmp_path / "model")
    assert read_recipe(train_ngram_model(tmp_path / "model", "--force"))["train_tweets"] == 90
    assert list_names(tmp_path) == ["model"]


@pytest.mark.parametrize("names", [["notes.txt"], ["recipe.json", "notes.txt"], ["model/a.bin"]])
def test_force_does_not_delete_staging_directory_with_other_files(tmp_path, names):
    create_empty_paths(tmp_path / "model.unfinished", names)
    with pytest.raises(AfriSentiError, match="did not write it"):
        train_ngram_model(tmp_path / "model", "--force")
    assert (tmp_path / "model.unfinished" / names[-1]).exists()
