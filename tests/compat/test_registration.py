"""The start-up hook, the task files and the entry points, as a built wheel installs them."""

import json
import os
import subprocess
import sysconfig
import venv
from importlib.metadata import distributions

import pytest
from stubs import ROOT, SAMPLE, run_program

from afrisenti_tasks.benchmark.languages import LANGUAGES, SUBTASK_A, SUBTASK_C
from afrisenti_tasks.compat.registration import BACKENDS

# Indexing the built-in tasks takes seconds, so one script makes every check that needs it.
REGISTRATION_SCRIPT = """
import json, sys, lm_eval
from lm_eval.api.registry import model_registry
from lm_eval.config import EvaluatorConfig
from lm_eval.tasks import TaskManager

def process_tasks(*tasks, **arguments):
    config = EvaluatorConfig(tasks=list(tasks), **arguments)
    return config, config.process_tasks({"afrisenti_split": "dev"})

config, plugin_manager = process_tasks("afrisenti_amh,afrisenti_all")
_, manager = process_tasks("afrisenti_amh", "afrisenti_amh_prompt_1", include_path="user_tasks")
original_load, api_managers = TaskManager.load, []
TaskManager.load = lambda self, names: api_managers.append(self) or original_load(self, names)
metadata = {"afrisenti_file": sys.argv[1]}
lm_eval.simple_evaluate("dummy", "a=1", ["afrisenti_custom"], metadata=metadata)
print(json.dumps({
    "tasks": {name: entry.cfg["task"] for name, entry in manager.task_index.items()
              if "afrisenti_tasks" in str(entry.yaml_path)},
    "other_tasks": [name in manager.all_tasks for name in ("hellaswag", "user_task")],
    "models": list(model_registry),
    "command": ["hellaswag" in plugin_manager.all_tasks, *config.tasks, *plugin_manager.metadata],
    "api": ["hellaswag" in api_managers[0].all_tasks, *api_managers[0].metadata],
}))
"""


class Environment:
    """A new virtual environment that has the wheel, and shares only the dependencies."""

    def __init__(self, directory, wheel):
        self.directory, self.python = directory, directory / "env/bin/python"
        venv.create(directory / "env", symlinks=True)
        run_program("pip", "--python", self.python, "install", "--no-deps", wheel, check=True)
        (self.site_packages,) = directory.glob("env/lib/*/site-packages")
        (self.site_packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"), "utf-8")

    def run_python(self, *arguments, **variables):
        environment = os.environ | {"PYTHONPATH": ""} | variables
        result = subprocess.run(
            [self.python, *arguments],
            cwd=self.directory,
            env=environment,
            capture_output=True,
            encoding="utf-8",
        )
        assert result.returncode == 0, result.stderr
        return result


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    directory = tmp_path_factory.mktemp("wheel")
    arguments = ["-m", "hatchling", "build", "-t", "wheel", "-d", directory]
    run_program("python", *arguments, cwd=ROOT, check=True)
    return next(directory.glob("*.whl"))


@pytest.fixture(scope="module")
def environment(wheel, tmp_path_factory):
    return Environment(tmp_path_factory.mktemp("environment"), wheel)


@pytest.fixture(scope="module")
def registration(environment):
    (environment.directory / "user_tasks").mkdir()
    (environment.directory / "user_tasks/task.yaml").write_text("task: user_task", "utf-8")
    result = environment.run_python("-c", REGISTRATION_SCRIPT, SAMPLE)
    assert "could not register" not in result.stderr
    return json.loads(result.stdout)


def test_the_wheel_adds_exactly_the_documented_names_and_hides_nothing(registration):
    expected = {}
    for prefix in ("afrisenti", "afrisenti_gen"):
        expected |= {f"{prefix}_{n}": f"{prefix}_{n}" for n in [*LANGUAGES, "subtask_b", "custom"]}
        groups = {"subtask_a": SUBTASK_A, "subtask_c": SUBTASK_C, "all": ["subtask_a", "subtask_c"]}
        for group, members in groups.items():
            expected[f"{prefix}_{group}"] = [f"{prefix}_{member}" for member in members]
    assert registration["tasks"] == expected
    assert registration["other_tasks"] == [True, True]
    assert {"hf", *BACKENDS} <= set(registration["models"])


def test_the_command_skips_the_builtin_index(registration):
    assert registration["command"] == [False, "afrisenti_amh", "afrisenti_all", "afrisenti_split"]


def test_simple_evaluate_skips_the_builtin_index(registration):
    assert registration["api"] == [False, "a", "afrisenti_file"]


def test_the_entry_points_load_the_registered_backends(environment):
    (distribution,) = distributions(name="afrisenti-tasks", path=[str(environment.site_packages)])
    entry_points = distribution.entry_points.select(group="lm_eval.models")
    assert {entry.name: entry.value for entry in entry_points} == BACKENDS
    assert all(hasattr(entry.load(), "loglikelihood") for entry in entry_points)


@pytest.mark.parametrize("no_hook", ["0", "1"])
def test_include_path_works_with_and_without_the_hook(environment, no_hook):
    task_directory = environment.run_python(environment.python.with_name("afrisenti"), "path")
    result = environment.run_python(
        "-m", "lm_eval", "--model", "dummy", "--tasks", "afrisenti_custom",
        "--include_path", task_directory.stdout.strip(),
        "--metadata", json.dumps({"afrisenti_file": str(SAMPLE)}),
        AFRISENTI_NO_HOOK=no_hook,
    )  # fmt: skip
    assert "|afrisenti_custom|      4|" in result.stdout
    assert "overrides" not in result.stderr


def test_the_hook_imports_nothing_and_can_be_disabled(environment):
    script = "import sys; print(len(sys.meta_path), *sys.modules)"
    enabled, disabled = (
        environment.run_python("-c", script, AFRISENTI_NO_HOOK=value).stdout.split()
        for value in "01"
    )
    assert int(enabled[0]) == int(disabled[0]) + 1
    assert {"afrisenti_tasks", "lm_eval", "typing"}.isdisjoint(enabled)


def test_the_hook_is_silent_without_the_package_and_is_uninstalled_with_it(wheel, tmp_path):
    environment = Environment(tmp_path, wheel)
    package = environment.site_packages / "afrisenti_tasks"
    package.rename(package.with_name("moved"))
    assert environment.run_python("-c", "import lm_eval.models").stderr == ""
    package.with_name("moved").rename(package)
    arguments = ["--python", environment.python, "uninstall", "-y", "afrisenti-tasks"]
    run_program("pip", *arguments, check=True)
    assert not list(environment.site_packages.rglob("*afrisenti*"))


def test_register_adds_the_backends_without_importing_them(environment):
    script = (
        "import sys, afrisenti_tasks; afrisenti_tasks.register(); afrisenti_tasks.register()\n"
        "from lm_eval.api.registry import model_registry as models\n"
        "print('hf' in models, 'hf-fast' in models, 'afrisenti_tasks.backends' in sys.modules)"
    )
    result = environment.run_python("-c", script, AFRISENTI_NO_HOOK="1")
    assert result.stdout.split() == ["True", "True", "False"]
