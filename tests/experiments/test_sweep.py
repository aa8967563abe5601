import json
import multiprocessing
import os
import shutil
import signal
import sys
from pathlib import Path

import pytest
from lm_eval.__main__ import cli_evaluate
from lm_eval.loggers import EvaluationTracker
from stubs import ROOT, SAMPLE, invoke_cli, read_json_lines

from afrisenti_tasks import AfriSentiError
from afrisenti_tasks.experiments.store import get_model_name
from afrisenti_tasks.experiments.sweep import run_sweep
from afrisenti_tasks.results.grouping import group_runs
from afrisenti_tasks.results.loading import load_runs

ARGUMENTS = ["--model", "recording-stub", "--model_args", "model=org/a"]
ARGUMENTS += ["--tasks", "afrisenti_hau", "--limit", "6"]
PROCESS_TIMEOUT_SECONDS = 120


def run_grid(
    output_directory, *arguments, prompts=("default",), shots=(0,), seeds=(1, 2), **options
):
    return run_sweep(
        [*ARGUMENTS, *map(str, arguments)],
        output_directory,
        prompts=list(map(str, prompts)),
        shots=shots,
        seeds=seeds,
        **{"report_progress": print} | options,
    )


def read_results(directory):
    [path] = directory.rglob("results_*.json")
    return json.loads(path.read_bytes())


def read_samples(directory):
    [path] = directory.rglob("samples_*.jsonl")
    return read_json_lines(path)


def run_processes(*functions):
    """Call each function in a forked process, and return the exit codes."""
    context = multiprocessing.get_context("fork")
    processes = [context.Process(target=function) for function in functions]
    for process in processes:
        process.start()
    for process in processes:
        process.join(PROCESS_TIMEOUT_SECONDS)
        process.kill()
    return [process.exitcode for process in processes]


def test_command_runs_the_grid_with_one_model_and_prints_the_table(backend, tmp_path):
    grid = ["--prompts", "default,bare", "--shots", "0,3", "--seeds", "1,2", "--output", tmp_path]
    output = invoke_cli("sweep", *grid, "--", *ARGUMENTS)

    assert (backend.count_events("load"), backend.count_events("evaluate")) == (1, 6)
    runs = sorted(tmp_path.glob("a/*/*"))
    assert [f"{run.parent.name}/{run.name[:-13]}" for run in runs] == [
        "0-shot/bare",
        "0-shot/default",
        "3-shot/bare-seed1",
        "3-shot/bare-seed2",
        "3-shot/default-seed1",
        "3-shot/default-seed2",
    ]
    for run in runs:
        sweep = json.loads((run / "sweep.json").read_bytes())
        assert (sweep["format"], len(sweep["prompt_hashes"])) == (2, 2)
    assert "3-shot" in output
    assert "±" in output

    assert invoke_cli("sweep", *grid, "--", *ARGUMENTS) == output
    assert backend.count_events("evaluate") == 6


def test_run_equals_that_of_the_lm_eval_command(backend, tmp_path, monkeypatch):
    [_, run] = run_grid(tmp_path / "sweep", prompts=["definitions"], shots=[3], seeds=[1, 7])
    options = ["--num_fewshot", "3", "--seed", "7", "--metadata", "afrisenti_prompt=definitions"]
    options += ["--log_samples", "--output_path", str(tmp_path / "plain")]
    monkeypatch.setattr(sys, "argv", ["lm_eval", *ARGUMENTS, *options])
    cli_evaluate()

    actual, expected = read_results(run), read_results(tmp_path / "plain")
    for results in (actual, expected):
        del results["date"], results["total_evaluation_time_seconds"]
    assert actual == expected
    assert (actual["config"]["model"], actual["model_source"]) == ("recording-stub",) * 2
    assert read_samples(run) == read_samples(tmp_path / "plain")


@pytest.mark.parametrize(
    ("arguments", "is_same_run"),
    [
        (["--model_args", "model=other/a"], False),
        (["--model_args", "dtype=float16"], False),
        (["--limit", "9"], False),
        (["--apply_chat_template"], False),
        (["--system_instruction", "Be brief."], False),
        (["--gen_kwargs", "temperature=1"], False),
        (["--metadata", "afrisenti_split=dev"], False),
        (["--tasks", "afrisenti_gen_hau"], False),
        (["--batch_size", "4", "--model_args", "num_concurrent=8,api_key=new"], True),
    ],
)
def test_finished_run_is_matched_on_model_and_protocol(backend, tmp_path, arguments, is_same_run):
    [first] = run_grid(tmp_path)
    [second] = run_grid(tmp_path, *arguments)
    assert (first == second) == is_same_run
    assert (first.parents[1] == second.parents[1]) == (arguments[0] != "--model_args")
    models = {load_runs(run)[0].first_track.identity.model.key for run in (first, second)}
    assert len(models) == len({first.parents[1], second.parents[1]})
    assert run_grid(tmp_path) == [first]


def test_edited_checkpoint_prompt_or_data_is_another_run(backend, tmp_path):
    contents = {
        "weights": "1",
        "hau.yaml": "template: 'A {tweet}'\n",
        "data.tsv": SAMPLE.read_text(encoding="utf-8"),
    }
    for name, content in contents.items():
        (tmp_path / name).write_text(content, encoding="utf-8")
    arguments = ["--model_args", f"model={tmp_path / 'weights'}"]
    arguments += ["--tasks", "afrisenti_custom", "--metadata", "afrisenti_language=hau"]
    arguments += [f"afrisenti_file={tmp_path / 'data.tsv'}"]
    prompts = [tmp_path / "@lang.yaml"]
    runs = run_grid(tmp_path / "runs", *arguments, prompts=prompts)
    edits = {
        "weights": "2",
        "hau.yaml": "template: 'B {tweet}'\n",
        "data.tsv": contents["data.tsv"].replace("positive", "neutral", 1),
    }
    for name, content in edits.items():
        (tmp_path / name).write_text(content, encoding="utf-8")
        runs += run_grid(tmp_path / "runs", *arguments, prompts=prompts)
    assert len(set(runs)) == backend.count_events("evaluate") == 4


def test_run_of_an_edited_prompt_is_kept_outside_the_average(backend, tmp_path):
    prompts = [tmp_path / name / "@lang.txt" for name in "pq"]
    for prompt in prompts:
        prompt.parent.mkdir()
        prompt.with_stem("hau").write_text(prompt.parent.name + " {tweet}", "utf-8")
    output_directory, options = tmp_path / "runs", {"prompts": prompts, "shots": [3]}
    run_grid(output_directory, **options)
    for template in ("edited {tweet}", "p {tweet}"):  # the second reverts the edit
        (tmp_path / "p/hau.txt").write_text(template, "utf-8")
        runs = run_grid(output_directory, **options)
        groups = sorted(group_runs(load_runs(output_directory)), key=lambda group: len(group.runs))
        assert [len(group.runs) for group in groups] == [2, 4]
        assert {Path(run.source).parent for run in groups[1].runs} == set(runs)
    assert backend.count_events("evaluate") == 6


def test_prompt_edited_during_the_sweep_is_not_stored(backend, tmp_path):
    prompt = tmp_path / "prompt.txt"
    prompt.write_text("A {tweet}", encoding="utf-8")
    with pytest.raises(AfriSentiError, match="changed during the sweep"):
        run_grid(
            tmp_path,
            prompts=[prompt],
            report_progress=lambda _: prompt.write_text("B {tweet}", encoding="utf-8"),
        )
    assert not list(tmp_path.rglob("results_*"))


def test_longer_prompt_list_reuses_runs_and_lists_them_together(backend, tmp_path):
    [run] = run_grid(tmp_path)
    assert run_grid(tmp_path, prompts=["default", "bare"])[0] == run
    run_grid(tmp_path)
    assert backend.count_events("evaluate") == 2
    assert len(json.loads((run / "sweep.json").read_bytes())["prompt_hashes"]) == 2


def test_response_cache_serves_only_the_same_model(backend, tmp_path):
    for name, model in [("first", "a"), ("second", "a"), ("third", "b")]:
        run_grid(
            tmp_path / name, "--use_cache", tmp_path / "cache", "--model_args", f"model={model}"
        )
    assert backend.count_events("evaluate") == 2
    first, second, third = (read_samples(tmp_path / name) for name in ("first", "second", "third"))
    assert first == second != third


def test_no_credential_reaches_a_file_or_the_terminal(backend, tmp_path, capfd):
    arguments = ["--model_args", "api_key=SECRET,base_url=http://user:SECRET@127.0.0.1/v1"]
    arguments += ["--tasks", "afrisenti_gen_hau", "--gen_kwargs", "api_key=SECRET"]
    output = invoke_cli("sweep", "--output", tmp_path, "--", *ARGUMENTS, *arguments)
    assert "SECRET" not in output + "".join(capfd.readouterr())
    for path in tmp_path.rglob("*"):
        assert "SECRET" not in path.name + (path.read_text("utf-8") if path.is_file() else "")
    assert read_results(tmp_path)["config"]["model_args"]["base_url"] == "http://127.0.0.1/v1"


def test_killed_job_leaves_no_finished_run(backend, tmp_path):
    def kill_before_writing_samples():
        EvaluationTracker.save_results_samples = lambda *_, **__: os.kill(
            os.getpid(), signal.SIGKILL
        )
        run_grid(tmp_path, shots=[0, 3])

    run_grid(tmp_path)
    assert run_processes(kill_before_writing_samples) == [-signal.SIGKILL]
    assert [path.parent.name for path in tmp_path.glob("a/*-shot/*")] == ["0-shot"]

    runs = run_grid(tmp_path, shots=[0, 3])
    assert [len(read_samples(run)) for run in runs] == [6, 6, 6]
    assert backend.count_events("evaluate") == 4
    assert not list(tmp_path.rglob("*.unfinished"))


def test_failed_write_is_an_error(backend, tmp_path, monkeypatch):
    monkeypatch.setattr(EvaluationTracker, "save_results_samples", lambda *_, **__: None)
    with pytest.raises(AfriSentiError, match=r"wrote 0 samples of afrisenti_hau .* expected 6"):
        run_grid(tmp_path)
    assert not list(tmp_path.rglob("results_*"))


def test_concurrent_jobs_evaluate_each_run_once(backend, tmp_path):
    def run_job():
        runs = run_grid(tmp_path, shots=[0, 3], seeds=range(5))
        assert [len(read_samples(run)) for run in runs] == [6] * 6

    assert run_processes(run_job, run_job, run_job) == [0, 0, 0]
    assert backend.count_events("evaluate") == 6


def test_ranks_share_the_unfinished_runs_and_only_one_writes(backend, tmp_path):
    import torch
    from torch import distributed

    def gather_objects(_, value, dst=0):
        values = [None, None]
        distributed.all_gather_object(values, value)
        return values

    def run_rank(rank):
        os.environ.update(WORLD_SIZE="2", RANK=str(rank), LOCAL_RANK=str(rank))
        os.environ["GLOO_SOCKET_IFNAME"] = "lo" if sys.platform == "linux" else "lo0"
        store_url = (tmp_path / "store").as_uri()
        distributed.init_process_group("gloo", init_method=store_url, rank=rank, world_size=2)
        backend.rank, backend.world_size = rank, 2
        backend.gather_object = gather_objects
        backend.all_gather = lambda self, tensor: torch.stack(gather_objects(self, tensor))
        assert len(run_grid(tmp_path / "ranks", shots=[0, 3])) == (0 if rank else 3)

    expected_runs = run_grid(tmp_path / "single", shots=[0, 3])
    run_grid(tmp_path / "ranks")
    assert run_processes(lambda: run_rank(0), lambda: run_rank(1)) == [0, 0]

    runs = run_grid(tmp_path / "ranks", shots=[0, 3])
    assert backend.count_events("evaluate") == 3 + 1 + 2 * 2
    for run, expected_run in zip(runs, expected_runs, strict=True):
        assert sorted(read_samples(run), key=lambda row: row["doc_id"]) == read_samples(
            expected_run
        )


@pytest.mark.parametrize(
    ("options", "arguments", "message"),
    [
        (["--prompts", "default,missing"], [], "missing"),
        (["--prompts", "default,cot"], [], "afrisenti_gen_"),
        (["--prompts", "default,,bare"], [], "--prompts must be a comma-separated list"),
        (["--prompts", "a.txt,./a.txt"], [], "--prompts must have distinct values"),
        (["--shots", "0,-1"], [], "--shots must be integers"),
        (["--shots", "0-6"], [], "separated by commas"),
        (["--shots", "0,5000"], [], "5,?000"),
        (["--seeds", "9999999999"], [], "--seeds must be at most"),
        ([], ["--num_fewshot", "3"], "--shots"),
        ([], ["--seed", "3"], "--seeds"),
        ([], ["--output_path", "elsewhere"], "--output$|--output\\."),
        ([], ["--metadata", "afrisenti_prompt=bare"], "--prompts"),
        ([], ["--metadata", "afrisenti_splt=dev"], "afrisenti_splt"),
        ([], ["--unknown"], "unrecognized arguments: --unknown"),
        ([], ["--model", "missing"], "Cannot load --model missing"),
    ],
)
def test_invalid_grid_fails_before_loading_the_model(
    backend, tmp_path, options, arguments, message
):
    with pytest.raises(AfriSentiError, match=message):
        invoke_cli("sweep", "--output", tmp_path / "runs", *options, "--", *ARGUMENTS, *arguments)
    assert backend.count_events("load") == 0
    assert not list(tmp_path.rglob("results_*"))


@pytest.mark.parametrize("command", [["sweep"], ["predict", SAMPLE]])
def test_missing_separator_is_named_in_the_error(tmp_path, command):
    with pytest.raises(AfriSentiError, match=r"no option --model\. Put .* after --"):
        invoke_cli(*command, f"--output={tmp_path}", *ARGUMENTS)
    assert "LM_EVAL_ARGUMENTS" in invoke_cli(*command, "--help")


def test_unnamed_model_is_identified_by_its_arguments_and_their_files(backend, tmp_path):
    weights_path, output_directory = tmp_path / "weights", tmp_path / "runs"
    arguments = [*ARGUMENTS[:2], "--model_args", f"checkpoint={weights_path}", *ARGUMENTS[4:]]
    for content in ("1", "22"):
        weights_path.write_text(content, "utf-8")
        for _ in range(2):
            invoke_cli("sweep", "-o", output_directory, "--", *arguments)
    assert backend.count_events("evaluate") == len(list(output_directory.glob("*/0-shot"))) == 2


@pytest.mark.parametrize("checkpoint", ["models/hau", "models/@lang", "models/pcm+models/hau"])
def test_retrained_classifier_is_another_model(backend, tmp_path, monkeypatch, checkpoint):
    monkeypatch.chdir(tmp_path)
    source = ROOT / "tests/stored/format-2/ngram"
    for code in ("hau", "pcm"):
        shutil.copytree(source, f"models/{code}")
    arguments = ["--model", "afrisenti-classifier", "--model_args", f"pretrained={checkpoint}"]
    for code in ("hau", "pcm", "hau"):
        invoke_cli("sweep", "-o", "runs", "--", *arguments, "--tasks", f"afrisenti_{code}")
    assert [list(run.tracks) for run in load_runs("runs")] == [["hau", "pcm"]]
    shutil.copytree("models", "copies")
    copy_arguments = [argument.replace("models/", "copies/") for argument in arguments]
    invoke_cli("sweep", "-o", "runs", "--", *copy_arguments, "--tasks", "afrisenti_pcm")
    assert len({run.first_track.identity.model.key for run in load_runs("runs")}) == 1
    shutil.copytree(ROOT / "tests/stored/format-3/ngram", "models/hau", dirs_exist_ok=True)
    invoke_cli("sweep", "-o", "runs", "--", *arguments, "--tasks", "afrisenti_hau")
    assert len({run.first_track.identity.model.key for run in load_runs("runs")}) == 2


def test_model_name_cannot_leave_the_output_directory():
    assert get_model_name("hf", {"model": "../.."}) == "unnamed"
    assert get_model_name("hf", {"model": "gemma3:4b"}) == "gemma3_4b"
