import pytest

from afrisenti_tasks import AfriSentiError
from afrisenti_tasks.benchmark.labels import AFRISENTI_LABELS
from afrisenti_tasks.benchmark.prompts import Prompt, load_prompt


def load_file(path, text, language="hau"):
    path.write_bytes(text.encode())
    create_prompt, _ = load_prompt(str(path), "hau", AFRISENTI_LABELS)
    return create_prompt(language)


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("p.txt", "Text: {{ tweet }}\nMood: \n", Prompt("", "Text: {{ tweet }}\nMood:")),
        ("p.txt", "\ufeffIn {language}.\r\n---\r\n{tweet} =", Prompt("In Hausa.", "{tweet} =")),
        ("p.txt", '{tweet}\n---\n{"label":', Prompt("", '{tweet}\n---\n{"label":')),
        (
            "p.yaml.txt",
            "template: |\n  Text: {tweet}\n  Mood:\n",
            Prompt("", "Text: {tweet}\nMood:"),
        ),
        (
            "p.YML",
            "\ufeffInstruction: In {language}.\r\nTemplate: '{tweet}'\r\n"
            "Labels:\r\n  Neutral: 0\r\n  Positive: 'da\u0301ra '\r\n  Negative: no\r\n",
            Prompt("In Hausa.", "{tweet}", {"negative": "no", "positive": "dára", "neutral": "0"}),
        ),
    ],
)
def test_prompt_files_are_parsed(tmp_path, name, text, expected, caplog):
    assert load_file(tmp_path / name, text) == expected.fill_placeholders(None)
    assert not caplog.messages


def test_a_custom_language_name_is_inserted_verbatim(tmp_path):
    assert load_file(tmp_path / "p.txt", "{language}: {tweet}", "a\\1").template == "a\\1: {tweet}"


def test_an_unknown_placeholder_logs_a_warning(tmp_path, caplog):
    assert load_file(tmp_path / "p.txt", "In {lang}: {tweet}").format_item("a") == "In {lang}: a"
    assert "contains '{lang}'" in caplog.text


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("p.txt", "Mood of {text}?", "expected a {tweet} placeholder"),
        ("p.txt", "{language} {tweet}", "names a language"),
        ("p.yaml", "template: Text: {tweet}", "not valid YAML"),
        ("p.yaml", "template: {tweet}", "template must be text"),
        ("p.yaml", "", "expected the key template"),
        ("p.yaml", "template: '{tweet}'\nlabel: x", "got 'template', 'label'"),
        ("p.yaml", "template: '{tweet}'\ninstruction: '{tweet}'", "got it in instruction"),
        ("p.yaml", "template: '{tweet}'\nlabels: [a, b, c]", "a different word for each"),
        ("p.yaml", "template: '{tweet}'\nlabels: {negative: a, positive: b}", "a different word"),
        (
            "p.yaml",
            "template: '{tweet}'\nlabels: {negative: a, positive: b, neutral: A}",
            "a different word",
        ),
    ],
)
def test_invalid_prompt_files_raise_errors(tmp_path, name, text, message):
    with pytest.raises(AfriSentiError, match=message):
        load_file(tmp_path / name, text, None)


@pytest.mark.parametrize("name", ["Say how it feels. " * 30 + "{tweet}", "~nobody-here/prompt.txt"])
def test_a_name_that_cannot_be_a_path_is_an_unknown_prompt(name):
    with pytest.raises(AfriSentiError, match="Unknown afrisenti_prompt"):
        load_prompt(name, "hau", AFRISENTI_LABELS)
