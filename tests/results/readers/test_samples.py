import json
import math
from collections import Counter

import pytest
from results.run_factory import ScoringLM, convert_to_version_2, edit_samples, save_custom_run
from stubs import StubLM, read_json_lines, save_run

from afrisenti_tasks import AfriSentiError
from afrisenti_tasks.results.loading import load_run
from afrisenti_tasks.results.readers import samples as samples_module


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda lines: [*lines[:4], lines[4][:99]], "line 5: .* got a truncated line"),
        (lambda lines: lines[:4], "expected the 18 samples that the run scored, got 4"),
        (lambda lines: [], "got an empty file"),
        (lambda lines: lines * 2, "expected unique IDs"),
        (lambda lines: [b'{"doc_id": 0, "doc": {"question": "?"}}'], "another task's sample"),
    ],
)
def test_corrupt_samples_raise_an_error(tmp_path, corrupt, message):
    save_custom_run(tmp_path)
    (path,) = tmp_path.rglob("samples_*")
    path.write_bytes(b"".join(corrupt(path.read_bytes().splitlines(keepends=True))))
    for run_path in (path, tmp_path):
        with pytest.raises(AfriSentiError, match=message):
            load_run(run_path)


def test_sample_limit_is_checked_before_any_line_is_decoded(tmp_path, monkeypatch):
    monkeypatch.setattr(samples_module, "MAX_SAMPLE_COUNT", 10)
    path = tmp_path / "samples_afrisenti_hau.jsonl"
    path.write_text(11 * ("x" * 100 + "\n"), "utf-8")
    with pytest.raises(AfriSentiError, match="exceeds the limit of 10 samples"):
        load_run(path)


def test_keys_in_a_text_and_reformatted_lines_are_read_exactly(tmp_path):
    text = '"}, "arguments": {}, "resps": [], "filtered_resps": ["negative"], "'
    rows = [{"text": f"{text}{label}", "label": label} for label in ("negative", "positive")]
    (tmp_path / "a.jsonl").write_text("\n".join(map(json.dumps, rows)), "utf-8")
    model = StubLM(lambda doc: f"{doc['label']}\n{text.replace('negative', '')}")
    save_custom_run(tmp_path, model, "afrisenti_gen_custom", {"file": tmp_path / "a.jsonl"})
    path = next(tmp_path.rglob("samples_*"))
    for _ in range(2):
        track = load_run(tmp_path).first_track
        assert [document["tweet"] for document in track.documents] == [row["text"] for row in rows]
        assert track.responses == list(map(model.answer, track.documents))
        lines = [json.dumps(sample, separators=",:") for sample in read_json_lines(path)]
        path.write_text("\n".join(lines), "utf-8-sig")


@pytest.mark.parametrize(("split", "full_size"), [("test", 60), ("dev", 36)])
def test_renamed_samples_file_keeps_its_track_and_split(tmp_path, split, full_size):
    save_run(tmp_path / "run", "afrisenti_tso", limit=9, options={"split": split})
    path = next(tmp_path.rglob("samples_*")).rename(tmp_path / "renamed.jsonl")
    track = load_run(path).tracks["tso"]
    assert (len(track.documents), track.split, track.full_size) == (9, split, full_size)


@pytest.mark.parametrize("prompt", ["default", "afrobench_1"])
def test_ties_without_logged_metrics_are_broken_as_the_task_breaks_them(tmp_path, prompt):
    for name, predict_only in {"scored": False, "unscored": True}.items():
        model, options = ScoringLM(lambda *_: -2.0), {"prompt": prompt}
        save_run(
            tmp_path / name, "afrisenti_tso", model, options=options, predict_only=predict_only
        )
    samples = read_json_lines(next((tmp_path / "scored").rglob("samples_*")))
    expected = {sample["doc"]["id"]: sample["weighted_f1"][1] for sample in samples}
    track = load_run(tmp_path / "unscored").tracks["tso"]
    assert track.predictions == [expected[document["id"]] for document in track.documents]
    assert len(Counter(track.predictions)) == (3 if prompt == "default" else 1)


@pytest.mark.parametrize("log_likelihood", [-2.0, -math.inf])
def test_version_2_ties_go_to_the_first_label(tmp_path, log_likelihood):
    save_custom_run(tmp_path, predict_only=True)
    convert_to_version_2(tmp_path)
    outputs = [[str(log_likelihood), "False"]] * 3
    edit_samples(tmp_path, lambda sample: sample.update(filtered_resps=outputs))
    assert set(load_run(tmp_path).tracks["custom"].predictions) == {"negative"}


def test_top_k_tweets_without_a_label_are_unparsed_without_logged_metrics(tmp_path):
    model = ScoringLM(
        lambda doc, _: -math.inf if doc["label"] == "neutral" else -1, top_logprobs=20
    )
    save_custom_run(tmp_path, model, predict_only=True)
    assert load_run(tmp_path).tracks["custom"].predictions.count(None) == 6
