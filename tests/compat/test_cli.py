"""Checks of the private lm-eval behaviour that `compat/cli.py` relies on."""

import inspect
from dataclasses import fields

from lm_eval import evaluator
from lm_eval._cli.run import Run
from lm_eval.config import EvaluatorConfig

from afrisenti_tasks.compat.cli import HarnessCommand


def test_upstream_command_looks_up_the_patched_functions_at_call_time():
    assert "from lm_eval import simple_evaluate" in inspect.getsource(Run._execute)
    source = inspect.getsource(evaluator.simple_evaluate)
    for text in ["add_env_info(results)", "Overwriting default num_fewshot", '"generation_kwargs:']:
        assert text in source


def test_upstream_has_no_new_argument_that_a_sweep_should_match_runs_on():
    assert len(fields(EvaluatorConfig)) == 32


def test_arguments_are_merged_with_the_configuration_file(tmp_path):
    path = tmp_path / "config.yaml"
    path.write_text("model: vllm\nlimit: 5\nlog_samples: true\n", encoding="utf-8")
    config = HarnessCommand(["--config", str(path), "--limit", "7", "-a", "pretrained=x"]).config
    assert (config.model, config.limit, config.model_args) == ("vllm", 7, {"pretrained": "x"})
