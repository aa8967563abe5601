"""Credentials in lm-eval's log records."""

import logging
import os
import re
from contextlib import suppress

import pytest
from mock_api import create_chat_body, serve_responses
from stubs import SAMPLE, run_evaluation, run_program

from afrisenti_tasks import AfriSentiError
from afrisenti_tasks.compat.credentials import install_log_filter

SECRET = "sk-0123456789"


@pytest.mark.parametrize("is_filtered", [True, False])
@pytest.mark.parametrize(
    "create_options",
    [
        lambda url: {"model_args": {"model": "m", "base_url": url, "api_key": SECRET}},
        lambda url: {"model_args": {"model": "m", "base_url": f"{url}?key={SECRET}"}},
        lambda url: {"model_args": f"model=m-instruct,base_url={url},auth_token={SECRET}"},
        lambda url: {"model_args": f"model=m,base_url={url.replace('//', f'//u:{SECRET}@')}"},
        lambda url: {"model_args": f"model=m,base_url={url}", "gen_kwargs": f"api_key={SECRET}"},
    ],
)
def test_key_is_logged_only_without_filter(caplog, monkeypatch, create_options, is_filtered):
    """The unfiltered cases fail when lm-eval stops logging credentials."""
    logger = logging.getLogger("lm_eval.evaluator")
    install_log_filter()
    monkeypatch.setattr(logger, "filters", logger.filters if is_filtered else [])
    monkeypatch.setattr(logger, "handlers", [caplog.handler])
    caplog.set_level(logging.INFO, logger.name)
    with serve_responses(create_chat_body("neutral")) as server, suppress(AfriSentiError):
        options = create_options(f"{server.url}/v1/completions")
        run_evaluation("afrisenti_gen_hau", "afrisenti-api", limit=1, **options)
    assert "Initializing afrisenti-api model" in caplog.text
    assert (SECRET in caplog.text) != is_filtered


def test_no_key_reaches_the_results_or_the_log_after_register():
    script = f"""
import logging
from lm_eval import simple_evaluate
import afrisenti_tasks
afrisenti_tasks.register()
logging.basicConfig(level="INFO")
print(simple_evaluate(
    "dummy", "auth_token=sk-1", ["afrisenti_gen_custom"], limit=1,
    gen_kwargs={{"api_key": "sk-2", "fallbacks": [{{"api_key": "sk-3"}}]}},
    metadata={{"afrisenti_file": {str(SAMPLE)!r}}},
))
"""
    result = run_program("python", "-c", script, env=os.environ | {"AFRISENTI_NO_HOOK": "1"})
    assert "'weighted_f1,none'" in result.stdout
    assert not re.search(r"sk-\d", result.stdout + result.stderr)
