"""Tasks that a user's YAML or options define. The headlines are model-written."""

import math
from collections import Counter

import datasets
import lm_eval
import pytest
from lm_eval.tasks import TaskManager
from sklearn.metrics import f1_score, matthews_corrcoef
from stubs import ROOT, StubLM, build_requests, get_samples, get_signature, run_evaluation

from afrisenti_tasks import AfriSentiError, GenerationTask, LikelihoodTask, load_runs
from afrisenti_tasks.compat.registration import TASK_DIRECTORY, load_task_template
from afrisenti_tasks.results.grouping import group_runs

TOPICS = ["business", "health", "politics", "sports"]
WORDS = ["market", "clinic", "senate", "league"]


def create_rows(split, count):
    """Return rows that are sorted by label, as many real files are."""
    rows = [
        {
            "headline": f"The {WORDS[index % 4]} {split} {'o' * index}",
            "source": "radio" if index % 3 else "press",
            "category": TOPICS[index % 4],
            "code": index % 4,
        }
        for index in range(count)
    ]
    return datasets.Dataset.from_list(sorted(rows, key=lambda row: row["code"]))


NEWS = {
    "task": "news",
    "class": LikelihoodTask,
    "custom_dataset": lambda **_: {"test": create_rows("a", 24), "train": create_rows("b", 12)},
    "test_split": "test",
    "fewshot_split": "train",
    "description": "Name the topic of the headline.",
    "doc_to_text": "Headline: {{headline}}\nTopic:",
    "doc_to_target": "category",
    "doc_to_choice": TOPICS,
}
HAUSA = load_task_template("_likelihood.yml") | {"task": "my_hau", "dataset_name": "hau"}


def run_config(config, model=None, **arguments):
    manager = TaskManager(include_defaults=False)
    return lm_eval.simple_evaluate(
        model or StubLM(), tasks=[config], task_manager=manager, **arguments
    )


def get_prompts(run):
    return [sample["arguments"][0][0] for sample in get_samples(run)]


def get_identity(run):
    (config,) = run["configs"].values()
    return config["metadata"]["identity"]


def write_table(path, labels, word="text"):
    rows = [f"{word} {'a' * (index + 1)},{labels[index % len(labels)]}" for index in range(12)]
    path.write_text("\n".join(["text,label", *rows]), "utf-8")
    return path


@pytest.mark.parametrize("task_class", [LikelihoodTask, GenerationTask])
def test_any_dataset_gets_the_protocol(task_class):
    model = StubLM(lambda doc: TOPICS[len(doc["tweet"]) % 3])
    run = run_config(NEWS | {"class": task_class}, model, num_fewshot=4, limit=12)
    documents = [sample["doc"] for sample in get_samples(run)]
    gold_labels = [document["label"] for document in documents]
    assert Counter(gold_labels) == dict.fromkeys(TOPICS, 3)
    scores = run["results"]["news"]
    expected = f1_score(gold_labels, list(map(model.answer, documents)), average="weighted")
    assert scores["weighted_f1,none"] == pytest.approx(expected)
    assert scores["weighted_f1_stderr,none"] > 0
    prompt = get_prompts(run)[0]
    assert prompt.startswith("Name the topic of the headline.\n\nHeadline: The ")
    assert prompt.endswith(f"\n\nHeadline: {documents[0]['tweet']}\nTopic:")
    assert documents[0]["tweet"].startswith("The ")
    assert all(prompt.count(f"\nTopic: {topic}\n\n") == 1 for topic in TOPICS)
    assert get_identity(run)["labels"] == tuple(TOPICS)


def test_no_shot_duplicates_a_scored_row():
    rows = create_rows("a", 24)
    config = NEWS | {"custom_dataset": lambda **_: {"test": rows, "train": rows}}
    with pytest.raises(AfriSentiError, match="must be at most 0"):
        run_config(config, num_fewshot=1)


@pytest.mark.parametrize(
    "keys",
    [
        {},
        {"doc_to_text": "headline"},
        {"doc_to_text": "From {{source}}: {{headline | upper}} ({{code + 1}})?"},
        {"doc_to_text": lambda row: f"{row['headline']} / {WORDS[row['code']]} ="},
        {"doc_to_target": "code"},
        {"doc_to_target": "{{3 - code}}", "doc_to_choice": dict(enumerate(TOPICS))},
        {"doc_to_choice": "{{['sports', 'politics', 'health', 'business']}}"},
        {"description": "Sort it.\n", "target_delimiter": "\n"},
        {"process_docs": lambda rows: rows.filter(lambda row: row["source"] == "radio")},
        {"test_split": None, "validation_split": "train"},
    ],
)
def test_keys_mean_what_they_mean_in_the_harness(keys):
    def collect_requests(run):
        return sorted(
            ([request[:2] for request in sample["arguments"]], sample["acc"])
            for sample in get_samples(run)
        )

    class LengthLM(StubLM):
        def score_continuation(self, request):
            prompt, word = request.args
            return (
                -math.inf
                if word.istitle()
                else -(len(prompt) * ord(word[1]) % 97) - ord(word[1]) / 999
            )

    config = NEWS | {"description": "Sort it.\n\n"} | keys
    plain_config = {key: value for key, value in config.items() if key != "class"}
    expected = run_config(plain_config | {"output_type": "multiple_choice"}, LengthLM())
    assert collect_requests(run_config(config, LengthLM())) == collect_requests(expected)


def test_delimiters_surround_the_answers_of_shots():
    config = NEWS | {"target_delimiter": " => ", "fewshot_delimiter": "\n#\n"}
    run = run_config(config, num_fewshot=4, limit=1)
    assert "\nTopic: => health\n#\nHeadline: " in get_prompts(run)[0]
    assert get_signature(run) != get_signature(run_config(NEWS, num_fewshot=4, limit=1))


def test_a_harness_metric_is_reported_beside_the_protocols():
    model = StubLM(lambda doc: TOPICS[len(doc["tweet"]) % 4])
    run = run_config(NEWS | {"metric_list": [{"metric": "mcc"}]}, model, bootstrap_iters=0)
    expected = matthews_corrcoef(*zip(*(s["weighted_f1"] for s in get_samples(run)), strict=True))
    assert run["results"]["news"]["mcc,none"] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"gen_prefix": "It is"}, "does not support the key gen_prefix"),
        ({"repeats": 3}, "does not support the key repeats"),
        ({"output_type": "generate_until"}, "does not support the key output_type"),
        ({"generation_kwargs": {"until": ["."]}}, "does not support the key generation_kwargs"),
        ({"fewshot_config": {"sampler": "first_n"}}, "does not support the key fewshot_config"),
        ({"doc_to_txt": "a"}, "does not support the key doc_to_txt"),
        ({"metric_list": [{"metric": "bleu"}]}, "metric_list must name .* got 'bleu'"),
        ({"doc_to_choice": None}, "expected the key doc_to_choice"),
        ({"doc_to_choice": ["a"]}, "2 to 100"),
        ({"doc_to_choice": [True, " no"]}, "Expected quoted text without spaces"),
        ({"doc_to_choice": ["a", "unparsed"]}, "must not include 'unparsed'"),
        ({"doc_to_choice": "{{[source, 'b']}}"}, "doc_to_choice must be the same for every row"),
        ({"doc_to_choice": TOPICS[:3]}, "doc_to_target must be one of .* got 'sports'"),
        ({"doc_to_text": "{{headline}} {{category}}"}, "shows the model category, the gold label"),
        ({"metric_list": [{"metric": "f1"}]}, "f1 needs two labels"),
        ({"doc_to_choice": ["1", "2", "3", "10"], "doc_to_target": "code"}, "starts with ' 1'"),
        ({"doc_to_text": "{{title}}"}, "'title' is undefined. The fields are headline"),
        ({"doc_to_text": "Text: {headline}"}, "doc_to_text must name a field"),
        ({"description": "{{source}}"}, "description must be the same for every row"),
        ({"test_split": "dev"}, "among test, train, got 'dev'"),
        (
            {
                "custom_dataset": None,
                "dataset_path": "csv",
                "dataset_kwargs": {"data_files": "no.csv"},
            },
            "Cannot load the data of news",
        ),
    ],
)
def test_a_key_that_is_not_honoured_raises_an_error(keys, message):
    with pytest.raises(AfriSentiError, match=message):
        run_config(NEWS | keys)


def test_a_yaml_that_includes_the_template_sets_the_prompt(tmp_path):
    (tmp_path / "task.yaml").write_text(
        f"include: {TASK_DIRECTORY / '_likelihood.yml'}\ntask: my_hau\ndataset_name: hau\n"
        "description: Judge it.\ndoc_to_text: 'Post: {{tweet}} Mood:'\n",
        "utf-8",
    )
    run = run_config(str(tmp_path / "task.yaml"), limit=1)
    (sample,) = get_samples(run)
    assert get_prompts(run) == [f"Judge it.\n\nPost: {sample['doc']['tweet']} Mood:"]
    assert "|data:5aec3cf|split:test|prompt:yaml#" in get_signature(run)
    assert (get_identity(run)["dataset"], get_identity(run)["prompt_name"]) == (
        "AfriSenti",
        "my_hau",
    )


@pytest.mark.parametrize(
    ("keys", "is_official"),
    [
        ({"doc_to_text": "({{language}}) {{tweet}} ="}, True),
        ({"test_split": "dev"}, True),
        ({"doc_to_text": "{{tweet | upper}} ="}, False),
        ({"process_docs": lambda rows: rows.select(range(50))}, False),
    ],
)
def test_changed_tweets_are_not_official_data(keys, is_official):
    run = run_config(HAUSA | keys, limit=2, num_fewshot=2)
    assert ("|data:5aec3cf|" in get_signature(run)) == is_official
    assert get_identity(run)["dataset"] == ("AfriSenti" if is_official else "my_hau")
    assert ("|split:dev|" in get_signature(run)) == ("test_split" in keys)


def test_the_results_record_the_prompt_that_an_option_selects():
    run = run_config(NEWS, limit=1, metadata={"afrisenti_prompt": "bare"})
    config = run["configs"]["news"]
    assert (config["description"], config["doc_to_text"]) == ("", "Tweet: {{tweet}}\nCategory:")
    assert get_prompts(run)[0].endswith("\nCategory:")


def test_a_file_with_two_sentiments_is_a_two_class_task(tmp_path, caplog):
    options = {"file": write_table(tmp_path / "test.csv", ["positive", "negative"])}
    requests = build_requests("afrisenti_custom", options=options, limit=1)
    assert {request.label for request in requests} == {"negative", "positive"}
    assert "of the tweet as negative or positive." in requests[0].args[0]
    assert "two-class" in caplog.text
    options["shots_from"] = write_table(tmp_path / "train.csv", ["neutral"], "shot")
    assert len(build_requests("afrisenti_custom", options=options, limit=1)) == 6


@pytest.mark.parametrize("prompt", ["default", "bare", "definitions", "cot"])
def test_built_in_prompts_name_the_listed_labels(tmp_path, prompt):
    options = {"file": write_table(tmp_path / "test.csv", ["hate", "Abuse", "normal"])}
    options |= {"labels": "hate,abuse,normal", "prompt": prompt, "dataset": "AfriHate"}
    run = run_evaluation("afrisenti_gen_custom", options=options | {"language": "Hausa"})
    text = get_prompts(run)[0]
    assert prompt == "bare" or "hate, abuse or normal" in text
    assert not any(word in text.lower() for word in ("sentiment", "afrihate", "{", "\n\n\n"))
    assert run["results"]["afrisenti_gen_custom"]["weighted_f1,none"] == 1
    assert get_identity(run)["dataset"] == "AfriHate"


def test_shots_of_another_source_have_only_the_tasks_labels(tmp_path):
    options = {"file": write_table(tmp_path / "test.csv", ["positive", "negative"])}
    options |= {"labels": "negative,positive", "shots_from": "hau"}
    assert "neutral" not in build_requests("afrisenti_custom", 6, options, limit=1)[0].args[0]


@pytest.mark.parametrize(
    ("group", "directory", "sizes"),
    [("nollysenti", "nollysenti", [500] * 5), ("sib200", "sib-200", [204] * 4)],
)
def test_the_example_tasks_run_on_their_data(
    shared_directory, monkeypatch, group, directory, sizes
):
    load_dataset = datasets.load_dataset

    def load_local_copy(*args, data_files, **kwargs):
        root = shared_directory / "datasets" / directory
        paths = {key: str(root / url[url.index("data/") :]) for key, url in data_files.items()}
        return load_dataset(*args, data_files=paths, **kwargs)

    monkeypatch.setattr(datasets, "load_dataset", load_local_copy)
    manager = TaskManager(include_path=ROOT / "examples/tasks", include_defaults=False)
    run = lm_eval.simple_evaluate(
        StubLM(), tasks=[f"{group}_all"], task_manager=manager, num_fewshot=7, limit=14
    )
    assert run["results"][f"{group}_all"]["weighted_f1,none"] == 1
    assert [counts["original"] for counts in run["n-samples"].values()] == sizes
    identities = [config["metadata"]["identity"] for config in run["configs"].values()]
    assert len({(identity["dataset"], identity["prompt_hash"]) for identity in identities}) == 1


def test_options_for_a_custom_file_do_not_rename_a_yaml_task():
    config = NEWS | {"afrisenti_dataset": "News", "afrisenti_language": "Top"}
    config["description"] = "Read {{language_name}}."
    manager = TaskManager(include_defaults=False, metadata={"afrisenti_language": "Wolof"})
    run = lm_eval.simple_evaluate(StubLM(), tasks=[config], task_manager=manager, limit=1)
    assert get_prompts(run)[0].startswith("Read Top.")
    assert (get_identity(run)["dataset"], get_identity(run)["language"]) == ("News", "Top")


def test_a_label_map_leads_to_the_labels_of_the_yaml(tmp_path):
    options = {"afrisenti_shots_from": str(write_table(tmp_path / "train.csv", list("bhps")))}
    options["afrisenti_label_map"] = dict(zip("bhps", TOPICS, strict=True))
    prompt = get_prompts(run_config(NEWS, num_fewshot=4, limit=1, metadata=options))[0]
    assert prompt.count("Headline: text a") == 4


@pytest.mark.parametrize("keys", [{"target_delimiter": "\n"}, {"doc_to_choice": TOPICS[::-1]}])
def test_runs_with_other_prompts_are_not_averaged_as_seeds(keys):
    config = NEWS | {"class": GenerationTask}
    results = [run_config(config), run_config(config | keys, StubLM(lambda doc: "health"))]
    assert len(group_runs(load_runs(results))) == 2


def test_no_key_reaches_the_configuration_of_another_task():
    other = {key: NEWS[key] for key in NEWS if key != "class"}
    other |= {"task": "other", "output_type": "multiple_choice"}
    manager = TaskManager(include_defaults=False, metadata={"token": "sk-1"})
    run = lm_eval.simple_evaluate(StubLM(str), tasks=[NEWS, other], task_manager=manager, limit=1)
    assert "sk-1" not in str(run)


def test_a_temperature_selects_sampling():
    config, model = NEWS | {"class": GenerationTask}, StubLM()
    run = run_config(config, model, limit=1, gen_kwargs={"temperature": 0.7})
    assert model.received_settings[0]["do_sample"] and "do_sample=True" in get_signature(run)
    with pytest.raises(AfriSentiError, match="needs sampling"):
        run_config(config, limit=1, gen_kwargs={"temperature": 0.7, "do_sample": False})
