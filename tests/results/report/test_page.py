import os

import pytest
from results.run_factory import save_custom_run
from selenium import webdriver
from stubs import StubLM, create_noisy_lm, invoke_cli, save_run

MARKUP = "<img src=x onerror=\"document.title='run'\"> {{ 7*7 }} &amp; </blockquote>"
ARABIC, GEEZ = "@user الجو زوين اليوم", "ዛሬ ደስ ብሎኛል"
MODEL_NAME, LANGUAGE = "=my_model|<img>50%", "<script>"


@pytest.fixture(scope="module")
def page(chromium, tmp_path_factory):
    directory = tmp_path_factory.mktemp("runs")
    rows = "".join(f"{tweet}\tneutral\n" for tweet in (MARKUP, ARABIC, GEEZ))
    (directory / "tweets.tsv").write_text("tweet\tlabel\n" + rows, "utf-8")
    options = {"file": directory / "tweets.tsv", "language": LANGUAGE}
    model = StubLM(lambda doc: MARKUP)
    save_custom_run(directory, model, "afrisenti_gen_custom", options, name=MODEL_NAME)
    for seed in (1, 2):
        arguments = {"limit": 6, "num_fewshot": 3, "fewshot_random_seed": seed}
        save_run(directory, "afrisenti_all", create_noisy_lm(0.4, seed), **arguments)
    invoke_cli("report", directory, "--output", directory / "report.html")
    browser_options = webdriver.ChromeOptions()
    browser_options.binary_location = chromium[0]
    flags = ["headless", "disable-gpu", "disable-background-networking", "disable-component-update"]
    for flag in flags + ["no-sandbox"] * (os.geteuid() == 0):
        browser_options.add_argument(f"--{flag}")
    with webdriver.Chrome(browser_options, webdriver.ChromeService(chromium[1])) as browser:
        browser.get((directory / "report.html").as_uri())
        yield browser


def query_elements(page, selector, expression="e.textContent"):
    script = f"return [...document.querySelectorAll('{selector}')].map(e => {expression})"
    return page.execute_script(script)


def test_tweets_responses_and_names_remain_text(page):
    expression = "[e.textContent, getComputedStyle(e).direction]"
    directions = dict(query_elements(page, ".tweet", expression))
    assert [directions[tweet] for tweet in (MARKUP, ARABIC, GEEZ)] == ["ltr", "rtl", "ltr"]
    assert set(query_elements(page, ".response")) == {MARKUP}
    row_name = f"{MODEL_NAME}, 0-shot, gen, 100% unparsed"
    assert {row_name, LANGUAGE} <= set(query_elements(page, "#scores th"))
    plot_text = " ".join(query_elements(page, "svg text"))
    assert row_name in plot_text and LANGUAGE in plot_text
    assert query_elements(page, "img, script, link") == []
    assert page.execute_script("return performance.getEntriesByType('resource')") == []


def test_each_caveat_is_stated_once_below_the_table(page):
    (caveats,) = query_elements(page, ".scroll:has(#scores) + #caveats")
    for caveat in ("Partial run", "not zero-shot Subtask C", "count as wrong"):
        assert caveats.count(caveat) == 1
    assert "Within noise" not in caveats
    assert "Within noise" in "".join(query_elements(page, "details li"))


@pytest.mark.parametrize("width", [360, 1400])
def test_page_fits_the_viewport(page, width):
    screen = {"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": False}
    page.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", screen)
    query_elements(page, "details", "e.open = true")
    assert page.execute_script("return document.documentElement.scrollWidth") <= width
    assert page.execute_script("return document.querySelector('svg').clientHeight") > 200
