import pytest
from stubs import StubLM, invoke_cli, save_run

from afrisenti_tasks import AfriSentiError


def test_export_needs_options_for_unparsed_tweets_and_existing_files(tmp_path):
    model = StubLM(lambda doc: "" if doc["id"] == "ts_test_00001" else doc["label"])
    save_run(tmp_path / "run", "afrisenti_gen_swa,afrisenti_gen_tso", model)
    command = ("export", tmp_path / "run", "--output", tmp_path / "output")
    with pytest.raises(AfriSentiError, match=r"tso has 1 unparsed.*--unparsed"):
        invoke_cli(*command)
    assert not (tmp_path / "output").exists()
    invoke_cli(*command, "--unparsed", "neutral")
    with pytest.raises(AfriSentiError, match="--force"):
        invoke_cli(*command, "--unparsed", "positive")
    content = (tmp_path / "output/pred_ts.tsv").read_bytes()
    assert content.startswith(b"ID\tlabel\nts_test_00001\tneutral\nts_test_00002\tpositive\n")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"limit": 9}, "all 60 tso tweets, got a partial"),
        ({"options": {"split": "dev"}}, "got dev"),
    ],
)
def test_export_needs_complete_test_sets(tmp_path, arguments, message):
    save_run(tmp_path, "afrisenti_tso", **arguments)
    with pytest.raises(AfriSentiError, match=message):
        invoke_cli("export", tmp_path, "--output", tmp_path)
