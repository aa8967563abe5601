"""`--use_cache`, and the tasks of others in the same command."""

import math
import sqlite3
from contextlib import closing

import datasets
import lm_eval
import peft
import pytest
import torch
from lm_eval.models.huggingface import HFLM
from sqlitedict import SqliteDict
from stubs import (
    SAMPLE,
    StubLM,
    create_task_manager,
    evaluate_sample_file,
    get_samples,
    run_evaluation,
)
from tiny_models import create_tiny_backend, create_tiny_model, load_tokenizer, read_trl_template

from afrisenti_tasks import AfriSentiError
from afrisenti_tasks.benchmark.responses import GeneratedText

TASKS = ["afrisenti_custom", "afrisenti_gen_custom"]


@pytest.fixture
def cache_path(tmp_path):
    return str(tmp_path / "cache")


def run_stub(task, label, cache_path, **arguments):
    model = StubLM(lambda doc: label)
    run = evaluate_sample_file(task, model, use_cache=cache_path, **arguments)
    return {sample["weighted_f1"][1] for sample in get_samples(run)}, len(model.requests)


def read_cache(cache_path):
    """Return this plugin's entries together with lm-eval's."""
    with closing(sqlite3.connect(f"{cache_path}_rank0.db")) as connection:
        return dict(connection.execute("SELECT * FROM afrisenti UNION SELECT * FROM unnamed"))


@pytest.mark.parametrize("task", TASKS)
def test_each_model_gets_separate_cache_entries_and_none_is_deleted(task, cache_path):
    assert run_stub(task, "negative", cache_path, model_args="model=a")[0] == {"negative"}
    entries = read_cache(cache_path)
    assert run_stub(task, "positive", cache_path, model_args="model=b")[0] == {"positive"}
    assert run_stub(task, "neutral", cache_path, model_args="model=a,revision=2")[0] == {"neutral"}
    same_model = "model=a,num_concurrent=8,api_key=rotated"
    assert run_stub(task, "neutral", cache_path, model_args=same_model) == ({"negative"}, 0)
    assert entries.items() <= read_cache(cache_path).items()


@pytest.mark.parametrize("task", TASKS)
def test_an_unknown_model_neither_reads_nor_writes_the_cache(task, cache_path):
    assert run_stub(task, "negative", cache_path)[0] == {"negative"}
    assert run_stub(task, "positive", cache_path)[0] == {"positive"}
    assert read_cache(cache_path) == {}


def test_entries_without_a_model_are_kept_but_not_used(cache_path):
    model = StubLM()
    evaluate_sample_file("afrisenti_gen_custom", model)
    with SqliteDict(f"{cache_path}_rank0.db", autocommit=True) as store:
        for request in model.requests:
            store[lm_eval.api.model.hash_args("generate_until", request.args)] = "neutral"
    predictions, _ = run_stub("afrisenti_gen_custom", "positive", cache_path, model_args="model=a")
    assert predictions == {"positive"}
    assert len(read_cache(cache_path)) == 2 * len(model.requests)


def test_sampled_responses_are_not_cached(cache_path):
    arguments = {"model_args": "model=a", "gen_kwargs": {"do_sample": True}}
    run_stub("afrisenti_gen_custom", "negative", cache_path, **arguments)
    assert run_stub("afrisenti_gen_custom", "positive", cache_path, **arguments)[0] == {"positive"}


def test_a_checkpoint_that_is_overwritten_is_a_new_model(tmp_path, cache_path):
    def get_likelihoods(**arguments):
        model_args = {"pretrained": str(tmp_path / "model")}
        run = evaluate_sample_file(
            "afrisenti_custom", "hf", model_args=model_args, device="cpu", limit=2, **arguments
        )
        return [sample["filtered_resps"] for sample in get_samples(run)]

    load_tokenizer().save_pretrained(tmp_path / "model")
    for seed in (0, 1):
        create_tiny_model(seed).save_pretrained(tmp_path / "model")
        assert get_likelihoods(use_cache=cache_path) == get_likelihoods()


def test_a_model_that_is_trained_in_memory_is_a_new_model(cache_path):
    backend = create_tiny_backend()

    def get_likelihoods():
        run = evaluate_sample_file("afrisenti_custom", backend, limit=2, use_cache=cache_path)
        return [sample["filtered_resps"] for sample in get_samples(run)]

    before = get_likelihoods()
    entry_count = len(read_cache(cache_path))
    assert get_likelihoods() == before and len(read_cache(cache_path)) == entry_count == 12
    with torch.no_grad():
        backend.model.model.norm.weight[0] += 0.01
    assert get_likelihoods() != before


def test_an_interrupted_run_resumes_from_the_cache(cache_path):
    class InterruptedLM(StubLM):
        def generate_until(self, requests):
            for request in requests[:5]:
                self.cache_hook.add_partial("generate_until", request.args, "negative")
            raise KeyboardInterrupt

    arguments = {"model_args": "model=a", "use_cache": cache_path}
    model = InterruptedLM()
    with pytest.raises(KeyboardInterrupt):
        evaluate_sample_file("afrisenti_gen_custom", model, **arguments)
    model.generate_until = StubLM.generate_until.__get__(model)
    run = evaluate_sample_file("afrisenti_gen_custom", model, **arguments)
    assert len(model.requests) == len(get_samples(run)) - 5


@pytest.mark.parametrize("use_cache", [False, True])
def test_other_tasks_in_the_same_command_keep_their_results(tmp_path, use_cache):
    rows = datasets.Dataset.from_list([{"text": "Is water wet?"}, {"text": "Is fire cold?"}])
    shared_config = {
        "custom_dataset": lambda **_: {"test": rows},
        "test_split": "test",
        "doc_to_text": "text",
    }
    other_tasks = [
        shared_config
        | {"task": "choice", "output_type": "multiple_choice"}
        | {"doc_to_choice": ["yes", "no"], "doc_to_target": 0},
        shared_config | {"task": "open", "output_type": "generate_until", "doc_to_target": "text"},
    ]

    def run_tasks(plugin_tasks):
        backend = create_tiny_backend(read_trl_template("qwen3_6"))
        attributes = vars(backend).keys() | vars(backend.tokenizer).keys()
        samples = lm_eval.simple_evaluate(
            backend,
            tasks=[*plugin_tasks, *other_tasks],
            task_manager=create_task_manager(file=SAMPLE),
            apply_chat_template=True,
            gen_kwargs={"max_gen_toks": 4},
            limit=2,
            use_cache=str(tmp_path / str(len(plugin_tasks))) if use_cache else None,
        )["samples"]
        assert vars(backend).keys() | vars(backend.tokenizer).keys() == attributes
        return samples["choice"], samples["open"]

    assert run_tasks(TASKS) == run_tasks([])


def test_a_disabled_adapter_is_a_new_model(cache_path):
    config = peft.LoraConfig(target_modules=["v_proj"], init_lora_weights=False)
    model = peft.get_peft_model(create_tiny_model(), config)
    backend = HFLM(model, tokenizer=load_tokenizer(), backend="causal")

    def get_likelihoods(**arguments):
        run = evaluate_sample_file("afrisenti_custom", backend, limit=1, **arguments)
        return get_samples(run)[0]["filtered_resps"]

    adapted = get_likelihoods(use_cache=cache_path)
    with model.disable_adapter():
        assert get_likelihoods(use_cache=cache_path) == get_likelihoods() != adapted


def test_an_empty_response_is_not_cached(cache_path):
    run_stub("afrisenti_gen_custom", "", cache_path, model_args="model=a")
    predictions, _ = run_stub("afrisenti_gen_custom", "positive", cache_path, model_args="model=a")
    assert predictions == {"positive"}


def test_a_full_disk_raises_one_error(cache_path, monkeypatch):
    def connect_to_full_disk(*arguments, **options):
        connection = connect(*arguments, **options)
        connection.execute("PRAGMA max_page_count = 5")  # SQLite reports this as a full disk
        return connection

    connect = sqlite3.connect
    monkeypatch.setattr(sqlite3, "connect", connect_to_full_disk)
    with pytest.raises(AfriSentiError, match=r"--use_cache file .*disk is full"):
        run_evaluation("afrisenti_hau", model_args="model=a", use_cache=cache_path)


@pytest.mark.parametrize(
    ("task", "response", "message"),
    [
        ("afrisenti_gen_hau", "I see.", r"like 'I see\.'\. Try --apply_chat_template"),
        ("afrisenti_gen_hau", GeneratedText("So", truncated=True), "Raise --gen_kwargs max_gen"),
        ("afrisenti_hau", None, "most likely tokens.* run afrisenti_gen_hau"),
    ],
)
def test_a_run_stops_if_the_first_50_tweets_are_unparsed(task, response, message):
    model = StubLM(lambda doc: response)
    model.top_logprobs, model.score_continuation = 20, lambda request: -math.inf
    with pytest.raises(AfriSentiError, match=f"first 50 tweets are all unparsed.*{message}"):
        run_evaluation(task, model)
    assert len({request.doc["id"] for request in model.requests}) == 50
    for arguments in ({"limit": 49}, {"options": {"allow_unparsed": True}}):
        assert run_evaluation(task, model, **arguments)["results"][task]["unparsed,none"] == 1


def test_one_label_among_the_first_50_tweets_continues_the_run():
    responses = iter(["I see."] * 49 + ["positive"] + ["I see."] * 10)
    run = run_evaluation("afrisenti_gen_hau", StubLM(lambda doc: next(responses)))
    assert run["results"]["afrisenti_gen_hau"]["unparsed,none"] == pytest.approx(59 / 60)
