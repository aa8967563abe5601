import pytest

from afrisenti_tasks.benchmark.signature import (
    ShotSetting,
    format_generation_settings,
    redact_signature,
)


def test_known_settings_are_shown_and_others_are_hashed():
    settings = {"temperature": 0.7, "until": [], "api_key": "sk-1", "user": "name@example.org"}
    text = format_generation_settings(settings)
    assert text.startswith("temperature=0.7,until=auto,other#")
    assert text == format_generation_settings(settings | {"api_key": "sk-2"})
    assert text != format_generation_settings(settings | {"user": "another"})
    assert redact_signature(f"v:3|gen:{text}") == f"v:3|gen:{text}"


@pytest.mark.parametrize(
    "secret", ["api_key=sk-secret", "extra_headers={'A': 'x,y|z', 'B': 'sk-secret'}", "t=sk-secret"]
)
def test_credentials_are_removed_from_earlier_signatures(secret):
    signature = redact_signature(f"v:2|chat:no|gen:{secret},max_gen_toks=128,until=0123abcd")
    assert signature.startswith("v:2|chat:no|gen:max_gen_toks=128,until=0123abcd")
    assert "secret" not in signature


@pytest.mark.parametrize(
    "setting",
    [ShotSetting(0), ShotSetting(6, "hau", "train", -1), ShotSetting(3, "file#0a1b", "custom", 2)],
)
def test_a_shot_setting_survives_a_round_trip(setting):
    assert ShotSetting.parse(str(setting)) == setting
