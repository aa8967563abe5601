"""The commands of the README and the manual, as written."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import typer
from lm_eval._cli import HarnessCLI
from lm_eval.api.registry import model_registry
from lm_eval.tasks import TaskManager
from requirements import OFFICIAL_CHECKSUMS, get_official_data_directory, select_dataset
from stubs import ROOT, create_noisy_lm, create_task_manager, invoke_cli, save_run

from afrisenti_tasks.cli import app

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK_PATTERN = re.compile(r"(<!-- not run in CI: .+ -->\n)?```(sh|python)\n((?s:.*?))```")
BLOCKS = [
    SimpleNamespace(name=f"{page.stem}-{number}", skipped=marker, language=language, code=code)
    for page in PAGES
    for number, (marker, language, code) in enumerate(
        BLOCK_PATTERN.findall(page.read_text("utf-8")), start=1
    )
]
# For each block that runs: text that identifies it, and patterns that its output must contain.
# {f1_0} and {f1_6} stand for the weighted F1 x 100 that lm-eval reported for the two saved runs.
EXPECTED_OUTPUT = {
    "afrisenti data": [r"amh +test +1,999 +66\.9%", "CC BY 4.0"],
    'load_split("hau", "dev")': [r"neutral +896"],
    "afrisenti score runs/6-shot": [r"amh +30 +{f1_6} ", r'"weighted_f1": 1\.0,'],
    "afrisenti compare runs/6-shot runs/0-shot": [r"amh +30 +{f1_6} +{f1_0} "],
    "afrisenti render": [r"Wrote 13,572 examples to train\.jsonl"],
    "afrisenti export": [r"submission/pred_am\.tsv +1,999"],
    "afrisenti report": [r"6-shot", r"Wrote table\.tex"],
    "score_run(run": [r"\A{fraction_6}\d* 0\.\d+\n", r"\namh +"],
    "--train-file examples/sample.tsv": [r"Wrote .*runs/mine.*dev weighted F1 [01]\.\d+"],
    "--model afrisenti-classifier": [r"afrisenti_tso\| +4\|", r"weighted_f1\|↑ *\|0\.57[34]"],
    "--tasks afrisenti_subtask_c": [r"afrisenti_orm *\| +4\|none +\| +3\|", r"afrisenti_tir"],
    "assert extract_label": [r"\A\Z"],
    'PROMPTS["question"]': [r"\A\Z"],
}


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    """A directory with the examples, and the runs and models that slow commands would write."""
    directory, values = tmp_path_factory.mktemp("docs"), {}
    shutil.copytree(ROOT / "examples", directory / "examples")
    with pytest.MonkeyPatch.context() as monkeypatch:
        select_dataset(monkeypatch, get_official_data_directory(), OFFICIAL_CHECKSUMS)
        for shots in (0, 6):
            model, output = create_noisy_lm(0.5, shots), directory / f"runs/{shots}-shot"
            results = save_run(output, "afrisenti_amh", model, num_fewshot=shots, limit=30)
            score = results["afrisenti_amh"]["weighted_f1,none"]
            values |= {f"f1_{shots}": f"{100 * score:.2f}", f"fraction_{shots}": str(score)[:6]}
        save_run(directory / "runs/whole-run", "afrisenti_amh", name="gold")
        invoke_cli("export", directory / "runs/whole-run", "--output", directory)
        invoke_cli("train", "--languages=tso", "--method=ngram", "-o", directory / "runs/ngram")
    return SimpleNamespace(directory=directory, values=values)


@pytest.mark.parametrize("block", [b for b in BLOCKS if not b.skipped], ids=lambda b: b.name)
def test_a_code_block_prints_the_expected_output(official_data, workspace, block):
    program = [sys.executable, "-c"] if block.language == "python" else ["bash", "-ec"]
    search_path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    result = subprocess.run(
        [*program, block.code],
        cwd=workspace.directory,
        env=os.environ | {"PATH": search_path},
        capture_output=True,
        encoding="utf-8",
    )
    assert result.returncode == 0, result.stderr
    patterns = [p for key, values in EXPECTED_OUTPUT.items() if key in block.code for p in values]
    assert patterns, "Add this block to EXPECTED_OUTPUT."
    for pattern in patterns:
        assert re.search(pattern.format(**workspace.values), result.stdout), result.stdout


def find_calls(program):
    """Yield the arguments of each call of `program` in a shell block."""
    variables = dict(re.findall(r"(?m)^(\w+)='(.*)'$", "".join(block.code for block in BLOCKS)))
    for block in BLOCKS:
        code = block.code.replace("\\\n", "")
        for name, value in variables.items():
            code = code.replace(f'"${name}"', shlex.quote(value)).replace(f"${name}", value)
        for line in code.splitlines():
            if block.language == "sh" and program in (words := shlex.split(line, comments=True)):
                yield words[words.index(program) + 1 :]


def test_every_afrisenti_command_is_documented_and_parses():
    commands, calls = typer.main.get_command(app).commands, list(find_calls("afrisenti"))
    for name, *arguments in calls:
        commands[name].make_context(name, arguments)
    assert {name for name, *_ in calls} == commands.keys() - {"path"}  # which is inside $(…)


def test_every_lm_eval_command_parses_and_names_existing_tasks_and_backends(monkeypatch):
    task_names, calls = create_task_manager().all_tasks, list(find_calls("lm_eval"))
    task_names += TaskManager(
        include_path=ROOT / "examples/tasks", include_defaults=False
    ).all_tasks
    calls += [call[call.index("--") + 1 :] for call in find_calls("afrisenti") if "--" in call]
    assert calls
    for arguments in calls:
        monkeypatch.setattr(sys, "argv", ["lm_eval", *arguments])
        parsed = HarnessCLI().parse_args()
        assert parsed.model in model_registry
        assert set(parsed.tasks or ()) <= set(task_names)


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.stem)
def test_every_link_has_a_target(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            titles = re.findall(r"(?m)^#+ (.+)", target.read_text("utf-8").lower())
            assert anchor in [re.sub(r"[^\w -]", "", title).replace(" ", "-") for title in titles]
