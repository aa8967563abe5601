from xml.etree import ElementTree

import pytest
from results.run_factory import create_run, create_sweep_runs
from stubs import create_noisy_lm, invoke_cli, save_run

from afrisenti_tasks import AfriSentiError
from afrisenti_tasks.results.report import build_report
from afrisenti_tasks.results.report.formats import write_report
from afrisenti_tasks.results.report.plot import render_plot


def list_texts(svg):
    return [element.text for element in ElementTree.fromstring(svg).iterfind(".//{*}text")]


def test_plot_labels_each_of_20_systems_and_has_no_caption(tmp_path):
    report = build_report(create_sweep_runs(2, ["hau"], "$m{}$")[:20], all_runs=True)
    write_report(report, [tmp_path / f"figure.{suffix}" for suffix in ("svg", "pdf", "png")])
    texts = list_texts((tmp_path / "figure.svg").read_bytes())
    assert {row.title for row in report.rows[:20]} <= set(texts)
    assert max(map(len, texts)) <= 36
    assert (tmp_path / "figure.pdf").read_bytes().startswith(b"%PDF")
    assert (tmp_path / "figure.png").read_bytes().startswith(b"\x89PNG")


def test_published_rows_stay_out_of_the_plot_of_a_partial_run():
    run = create_run("m", {"hau": ([0, 1], [0, 1])})
    assert "SemEval-2023 best" in list_texts(render_plot(build_report([run]), "svg"))
    run.first_track.full_size = 3
    texts = list_texts(render_plot(build_report([run]), "svg"))
    assert "SemEval-2023 best" not in texts and "Weighted F1 x 100, partial runs" in texts


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("lr1e-4/checkpoint-{}", "lr1e-4/checkpoint-N"),
        ("OLMo-2-1B, revision step{0}-tokens{0}B", "OLMo-2-1B, revision stepN"),
        ("Llama-3-8B/{}", "Llama-3-8B/N"),
    ],
)
def test_curve_has_the_checkpoints_in_the_order_of_their_steps(name, expected):
    names = [*map(name.format, (1000, 100, 200)), "SmolLM2-135M-Instruct"]
    runs = [create_run(model, {"hau": ([0, 1], [0, 1])}) for model in names]
    curves = build_report(runs, curve=True).curves
    assert {key: list(points) for key, points in curves.items()} == {expected: [100, 200, 1000]}
    with pytest.raises(AfriSentiError, match="--curve expects names that differ only in a number"):
        build_report(runs[2:], curve=True)


def test_curve_option_plots_saved_checkpoints(tmp_path):
    for name, rate in {"base": 0.1, "checkpoint-1000": 0.9, "checkpoint-200": 0.5}.items():
        save_run(tmp_path / name, "afrisenti_tso", create_noisy_lm(rate), name, limit=12)
    arguments = ("--curve", "--metric=nll", "--json", "-o", tmp_path / "curve.svg")
    table = invoke_cli("report", tmp_path, *arguments)["table"]
    names = [row["name"].partition(",")[0] for row in table]
    assert names == ["base", "checkpoint-200", "checkpoint-1000"]
    assert {"checkpoint-N", "base", "Step"} <= set(
        list_texts((tmp_path / "curve.svg").read_bytes())
    )
