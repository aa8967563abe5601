"""Checks of the private lm-eval behaviour that `compat/cli.py` relies on."""

import logging
from dataclasses import fields
from logging.handlers import BufferingHandler
from unittest.mock import Mock

from lm_eval import evaluator
from lm_eval.config import EvaluatorConfig

from afrisenti_tasks.compat.cli import HarnessCommand


def test_repeated_evaluations_describe_the_machine_once_and_repeat_no_argument(
    tmp_path, monkeypatch, capsys
):
    add_env_info = Mock()
    monkeypatch.setattr(evaluator, "add_env_info", add_env_info)
    handler = BufferingHandler(capacity=1000)
    monkeypatch.setattr(logging.getLogger("lm_eval"), "handlers", [handler])
    arguments = ["--model", "dummy", "--tasks", "afrisenti_gen_hau", "--limit", "1"]
    command = HarnessCommand([*arguments, "--gen_kwargs", "seed=1"])
    for shot_count in (0, 3):
        results = command.evaluate(tmp_path / str(shot_count), {}, num_fewshot=shot_count)
        assert results["n-shot"] == {"afrisenti_gen_hau": shot_count}
    assert add_env_info.call_count == 1
    assert not [record for record in handler.buffer if record.levelno >= logging.WARNING]
    assert not capsys.readouterr().out


def test_upstream_has_no_new_argument_that_a_sweep_should_match_runs_on():
    assert len({field.name for field in fields(EvaluatorConfig)} - {"plugins"}) == 32


def test_arguments_are_merged_with_the_configuration_file(tmp_path):
    path = tmp_path / "config.yaml"
    path.write_text("model: vllm\nlimit: 5\nlog_samples: true\n", encoding="utf-8")
    config = HarnessCommand(["--config", str(path), "--limit", "7", "-a", "pretrained=x"]).config
    assert (config.model, config.limit, config.model_args) == ("vllm", 7, {"pretrained": "x"})
