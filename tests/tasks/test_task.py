"""Behaviour that likelihood tasks and `gen` tasks share."""

import json
import os
import re
from collections import Counter

import lm_eval
import pytest
from stubs import (
    LEADERBOARD,
    ROOT,
    SAMPLE,
    StubLM,
    build_requests,
    create_task_manager,
    evaluate_sample_file,
    get_samples,
    get_signature,
    run_evaluation,
    run_program,
)

from afrisenti_tasks import AfriSentiError
from afrisenti_tasks.benchmark.data import load_split
from afrisenti_tasks.benchmark.labels import AFRISENTI_LABELS as LABELS
from afrisenti_tasks.benchmark.languages import LANGUAGES, SUBTASK_A, SUBTASK_C

MAJORITY_BASELINES = {
    "amh": 53.61, "arq": 32.87, "ary": 21.53, "hau": 17.02, "ibo": 26.91, "kin": 21.22,
    "pcm": 40.20, "por": 51.17, "swa": 44.22, "tso": 30.74, "twi": 30.51, "yor": 25.33,
    "orm": 25.85, "tir": 31.68, "subtask_b": 17.06,
}  # fmt: skip


def parse_shots(prompt):
    return re.findall(r"Tweet: (.*)\nSentiment: (\w+)\n", prompt)


@pytest.mark.parametrize("prefix", ["afrisenti", "afrisenti_gen"])
def test_gold_predictions_score_one_in_every_task_and_group(prefix):
    model = StubLM()
    results = run_evaluation(f"{prefix}_all,{prefix}_subtask_b", model, num_fewshot=3)["results"]
    assert len(results) == 18
    for scores in results.values():
        assert scores["weighted_f1,none"] == scores["macro_f1,none"] == scores["acc,none"] == 1
        assert scores["unparsed,none"] == 0
    assert results[f"{prefix}_all"]["sample_len"] == 14 * 60
    assert all(r.args[0].endswith(f"Tweet: {r.doc['tweet']}\nSentiment:") for r in model.requests)


def test_majority_predictions_give_the_published_baselines(official_data):
    majority_labels = {
        code: Counter(doc["label"] for doc in load_split(code, "test")).most_common(1)[0][0]
        for code in [*LANGUAGES, "multilingual"]
    }
    model = StubLM(
        lambda doc: majority_labels["multilingual" if "mul_" in doc["id"] else doc["language"]]
    )
    tasks = "afrisenti_all,afrisenti_subtask_b"
    results = run_evaluation(tasks, model, log_samples=False)["results"]
    for name, expected in MAJORITY_BASELINES.items():
        assert round(100 * results[f"afrisenti_{name}"]["weighted_f1,none"], 2) == expected
    assert results["afrisenti_all"]["sample_len"] == 34_307
    assert results["afrisenti_subtask_b"]["sample_len"] == 30_211
    assert all(r.args[0].endswith(f"Tweet: {r.doc['tweet']}\nSentiment:") for r in model.requests)


def test_a_group_scores_the_unweighted_mean_of_its_languages():
    model = StubLM(lambda doc: LABELS[len(doc["tweet"]) % 3])
    results = run_evaluation("afrisenti_all", model)["results"]
    for group, codes in {"all": LANGUAGES, "subtask_a": SUBTASK_A, "subtask_c": SUBTASK_C}.items():
        members = [results[f"afrisenti_{code}"] for code in codes]
        mean = sum(member["weighted_f1,none"] for member in members) / len(codes)
        variance = sum(member["weighted_f1_stderr,none"] ** 2 for member in members)
        scores = results[f"afrisenti_{group}"]
        assert scores["weighted_f1,none"] == pytest.approx(mean)
        assert scores["weighted_f1_stderr,none"] == pytest.approx(variance**0.5 / len(codes))


@pytest.mark.parametrize("name", LEADERBOARD)
def test_real_submissions_give_the_leaderboard_scores(shared_directory, name):
    track, expected = LEADERBOARD[name]
    labels = (shared_directory / f"submissions/{name}.tsv").read_text("utf-8").split()[3::2]
    answers = dict(zip((doc["id"] for doc in load_split(track, "test")), labels, strict=True))
    task = f"afrisenti_{'subtask_b' if name == 'all' else track}"
    run = run_evaluation(task, StubLM(lambda doc: answers[doc["id"]]), log_samples=False)
    assert round(100 * run["results"][task]["weighted_f1,none"], 2) == expected


def test_limit_selects_a_stratified_sample_of_a_sorted_file():
    samples = get_samples(run_evaluation("afrisenti_hau", limit=10))
    counts = Counter(sample["doc"]["label"] for sample in samples)
    assert counts == {"positive": 5, "negative": 3, "neutral": 2}
    assert list(samples[0]["doc"]) == ["id", "language", "tweet", "label"]


def test_prompts_do_not_depend_on_the_process_count():
    def get_prompts(**process):
        return {r.doc["id"]: r.args[0] for r in build_requests("afrisenti_tso", 5, **process)}

    assert get_prompts(rank=0, world_size=2) | get_prompts(rank=1, world_size=2) == get_prompts()


@pytest.mark.parametrize("rank", [0, 3])
def test_more_processes_than_tweets_raises_an_error_on_every_rank(rank):
    with pytest.raises(AfriSentiError, match=r"scores 3 tweets.* 4 processes.*--limit"):
        build_requests("afrisenti_tso", limit=3, rank=rank, world_size=4)


@pytest.mark.parametrize("split", ["test", "dev"])
def test_no_shot_is_a_scored_tweet(official_data, split):
    shots = parse_shots(build_requests("afrisenti_pcm", 120, {"split": split}, limit=1)[0].args[0])
    assert Counter(label for _, label in shots) == dict.fromkeys(LABELS, 40)
    assert not {tweet for tweet, _ in shots} & {doc["tweet"] for doc in load_split("pcm", split)}


def test_the_fewshot_seed_selects_the_shots():
    def get_prompt(seed):
        model = StubLM()
        run_evaluation("afrisenti_tso", model, num_fewshot=3, limit=1, fewshot_random_seed=seed)
        return model.requests[0].args[0]

    assert get_prompt(1) == get_prompt(1) != get_prompt(2)
    assert get_prompt(None) == get_prompt(1234)


@pytest.mark.parametrize(
    ("task", "options", "source"),
    [
        ("afrisenti_orm", {}, ("orm", "dev")),
        ("afrisenti_orm", {"shots_from": "hau", "split": "dev"}, ("hau", "train")),
        ("afrisenti_custom", {"shots_from": "SW", "file": SAMPLE}, ("swa", "train")),
    ],
)
def test_shots_come_from_the_selected_language(task, options, source):
    prompt = build_requests(task, 6, options, limit=1)[0].args[0]
    pool = {(doc["tweet"], doc["label"]) for doc in load_split(*source)}
    assert len(pool & set(parse_shots(prompt))) == 6
    assert ("Oromo tweet" in prompt) == (not options)


def test_a_named_language_takes_shots_from_a_file_with_two_labels(tmp_path):
    rows = [(f"umbhalo {'a' * length}", LABELS[length % 2]) for length in range(1, 9)]
    (tmp_path / "train.csv").write_text(
        "\n".join(map(",".join, [("text", "label"), *rows])), "utf-8"
    )
    options = {"language": "isiZulu", "shots_from": tmp_path / "train.csv"}
    run = evaluate_sample_file("afrisenti_custom", options=options, num_fewshot=4, limit=1)
    (sample,) = get_samples(run)
    prompt = sample["arguments"][0][0]
    assert prompt.startswith("Classify the sentiment of the isiZulu tweet")
    assert Counter(label for _, label in parse_shots(prompt)) == {"negative": 2, "positive": 2}
    assert set(parse_shots(prompt)) <= set(rows)
    assert sample["doc"]["language"] == "isiZulu"
    assert re.search(r"\|shots:4,file#\w{8}/custom,seed=1234\|", get_signature(run))


@pytest.mark.parametrize("task", ["afrisenti_tso", "afrisenti_gen_tso"])
@pytest.mark.parametrize(
    "change",
    [{"options": {"split": "dev"}}, {"options": {"prompt": "bare"}}, {"fewshot_random_seed": 7}],
)
def test_the_request_cache_never_serves_another_run(task, change):
    run_evaluation(task, num_fewshot=3, cache_requests=True)
    cached, uncached = (
        run_evaluation(task, num_fewshot=3, cache_requests=flag, **change) for flag in (True, False)
    )
    assert cached["samples"] == uncached["samples"]
    assert cached["results"][task]["weighted_f1,none"] == 1


def test_each_setting_that_can_change_a_score_changes_the_signature():
    assert get_signature(run_evaluation("afrisenti_tso", num_fewshot=3)) == (
        "v:4|data:5aec3cf|split:test|prompt:default#7453ef76|shots:3,tso/train,seed=1234"
        "|limit:none|chat:no|template:none|system:none|logprobs:full|gen:none"
    )
    changes = [
        {},
        {"num_fewshot": 4},
        {"limit": 5},
        {"samples": {"afrisenti_gen_tso": [3, 1]}},
        {"fewshot_random_seed": 1},
        {"apply_chat_template": True},
        {"apply_chat_template": True, "fewshot_as_multiturn": False},
        {"apply_chat_template": True, "model": StubLM(turn_opening="<bot>")},
        {"system_instruction": "Be brief."},
        {"gen_kwargs": {"max_gen_toks": 5}},
        {"gen_kwargs": {"until": ["."]}},
        {"gen_kwargs": {"extra_body": {"thinking": True}}},
        {"gen_kwargs": {"extra_body": {"thinking": False}}},
        {"options": {"split": "dev"}},
        {"options": {"prompt": "bare"}},
        {"options": {"shots_from": "swa"}},
    ]
    runs = [run_evaluation("afrisenti_gen_tso", **{"num_fewshot": 3} | c) for c in changes]
    assert len(set(map(get_signature, runs))) == len(changes)


def test_credentials_reach_the_backend_but_no_output():
    model = StubLM()
    manager = create_task_manager(file=SAMPLE)
    manager.metadata["api_key"] = "sk-model-argument"  # as the command line merges --model_args
    settings = {"api_key": "sk-setting", "temperature": 0.5}
    tasks = ["afrisenti_gen_custom"]
    run = lm_eval.simple_evaluate(model, tasks=tasks, task_manager=manager, gen_kwargs=settings)
    assert model.requests[0].protocol.task.track == "custom"
    assert model.received_settings[0]["api_key"] == "sk-setting"
    assert "sk-" not in json.dumps(run, default=str)
    assert "temperature=0.5" in get_signature(run)


@pytest.mark.parametrize("argument", ["metadata", "model_args"])
def test_options_apply_beside_a_task_manager(argument):
    run = run_evaluation("afrisenti_tso", **{argument: {"afrisenti_split": "dev"}})
    assert {sample["doc"]["id"][:6] for sample in get_samples(run)} == {"ts_dev"}
    assert "|split:dev|" in get_signature(run)


def test_options_apply_to_a_task_that_was_already_loaded():
    manager = create_task_manager()
    tasks = list(manager.load("afrisenti_tso")["tasks"].values())
    metadata = {"afrisenti_split": "dev"}
    run = lm_eval.simple_evaluate(StubLM(), tasks=tasks, task_manager=manager, metadata=metadata)
    assert {sample["doc"]["id"][:6] for sample in get_samples(run)} == {"ts_dev"}
    run = lm_eval.simple_evaluate(StubLM(), tasks=tasks, task_manager=manager)
    assert "|split:test|" in get_signature(run)


def test_the_command_prints_no_credentials():
    result = run_program(
        "lm_eval", "--model", "dummy", "--tasks", "afrisenti_gen_custom", "--limit", "1",
        "--model_args", "auth_token=sk-first", "--gen_kwargs", "api_key=sk-second",
        "--metadata", json.dumps({"afrisenti_file": str(SAMPLE)}),
    )  # fmt: skip
    assert "|afrisenti_gen_custom|" in result.stdout
    assert "sk-" not in result.stdout + result.stderr


@pytest.mark.parametrize(
    ("task", "options", "message"),
    [
        ("afrisenti_tso", {"promt": "bare"}, "Unknown option 'afrisenti_promt'"),
        ("afrisenti_tso", {"prompt": "best"}, "Unknown afrisenti_prompt 'best'"),
        ("afrisenti_tso", {"split": "train"}, "afrisenti_split must be test or dev, got 'train'"),
        ("afrisenti_tso", {"shots_from": "zul"}, "'zul' is neither a language nor a file"),
        (
            "afrisenti_tir",
            {"split": "dev"},
            "besides the scored one, dev. Set afrisenti_shots_from",
        ),
        ("afrisenti_custom", {"file": SAMPLE}, "no training set. Set afrisenti_shots_from"),
        ("afrisenti_custom", {"file": SAMPLE, "shots_from": SAMPLE}, "must be at most 0"),
        ("afrisenti_custom", {"file": SAMPLE, "split": "dev"}, "afrisenti_split does not apply"),
        ("afrisenti_custom", {}, "needs afrisenti_file"),
        ("afrisenti_subtask_b", {"prompt": "afrobench_3"}, "names a language"),
    ],
)
def test_invalid_options_raise_errors(task, options, message):
    with pytest.raises(AfriSentiError, match=message):
        run_evaluation(task, options=options, num_fewshot=3)


def test_missing_official_data_prints_one_line_and_uses_no_other_file(tmp_path):
    result = run_program(
        "lm_eval", "--model", "dummy", "--tasks", "afrisenti_amh",
        "--metadata", json.dumps({"afrisenti_file": str(SAMPLE)}),
        env=os.environ | {"AFRISENTI_DATA_DIR": str(tmp_path)},
    )  # fmt: skip
    assert result.returncode == 1
    assert "Traceback" not in result.stderr
    assert result.stderr.splitlines()[-1].startswith(f"afrisenti: Cannot read {tmp_path}/data/amh")


def test_geez_text_gives_the_same_samples_under_an_ascii_locale(official_data):
    script = (
        "from stubs import run_evaluation\n"
        "print(ascii(run_evaluation('afrisenti_amh', limit=9, num_fewshot=3)['samples']))"
    )
    locale = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    result = run_program("python", "-c", script, env=os.environ | locale, cwd=ROOT / "tests")
    expected = run_evaluation("afrisenti_amh", limit=9, num_fewshot=3)["samples"]
    assert result.stdout.strip() == ascii(expected)
