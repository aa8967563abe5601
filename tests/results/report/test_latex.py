import re
import shutil
import subprocess

import pytest
from requirements import skip_unavailable
from results.run_factory import create_run, create_sweep_runs

from afrisenti_tasks.benchmark.languages import LANGUAGES, OFFICIAL_TRACKS
from afrisenti_tasks.results.report import build_report
from afrisenti_tasks.results.report.formats import write_report
from afrisenti_tasks.results.report.latex import render_latex

DOCUMENT = r"""\documentclass[twocolumn,a4paper,%s]{article}
\usepackage{booktabs}
\begin{document}See Table~\ref{tab:main-results}.\input{main_results}\end{document}
"""
GOLD = [0, 1, 2] * 5
SPECIAL_NAME = "[x] *a_b&c 50% $#^~\\<|>{{}} Yorùbá Kɔ ትግርኛ /" + "long" * 20 + "{}"


@pytest.mark.parametrize(
    ("runs", "all_runs"),
    [
        pytest.param(create_sweep_runs(2, OFFICIAL_TRACKS), False, id="all tracks"),
        pytest.param(create_sweep_runs(5, ["hau", "ibo"]), True, id="60 rows"),
        pytest.param(create_sweep_runs(1, ["hau", "ibo", "yor"]), False, id="inline deviations"),
        pytest.param(create_sweep_runs(1, ["hau"], SPECIAL_NAME), False, id="special characters"),
        pytest.param(create_sweep_runs(2, LANGUAGES)[:20], True, id="20 systems"),
        pytest.param(
            [
                create_run(model, {"isiZulu": (GOLD, GOLD), "ትግርኛ": (GOLD, GOLD)}, dataset=dataset)
                for model in "ab"
                for dataset in ("Reviews & ratings", "A dataset with a long name", "AfriHate")
            ],
            False,
            id="three datasets",
        ),
    ],
)
def test_table_fits_a_two_column_article_without_scaling(tmp_path, runs, all_runs):
    if not shutil.which("pdflatex"):
        skip_unavailable("pdflatex on PATH")
    write_report(build_report(runs, all_runs=all_runs), [tmp_path / "main_results.tex"])
    latex = (tmp_path / "main_results.tex").read_text("utf-8")
    assert not re.search(r"resizebox|scalebox|footnotesize|scriptsize|tiny", latex)
    assert r"\textbf{" in latex
    for font_size in ("10pt", "11pt"):
        (tmp_path / "paper.tex").write_text(DOCUMENT % font_size, "utf-8")
        command = ["pdflatex", "-halt-on-error", "-no-shell-escape", "-draftmode", "paper.tex"]
        result = subprocess.run(
            command, cwd=tmp_path, capture_output=True, stdin=subprocess.DEVNULL
        )
        log = result.stdout.decode(errors="replace")
        assert result.returncode == 0, log
        assert not re.search("Overfull|Float too large", log), log
    assert "undefined references" not in log


def test_sweep_of_two_models_on_14_languages_is_one_float():
    latex = render_latex(build_report(create_sweep_runs(2, LANGUAGES)), "tab:main")
    assert (latex.count(r"\begin{table*}"), latex.count(r"\toprule")) == (1, 2)
