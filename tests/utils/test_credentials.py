from afrisenti_tasks.utils.credentials import remove_credentials


def test_credentials_are_removed_at_any_depth_and_model_tokens_are_kept():
    public = {
        "think_end_token": "</think>",
        "max_tokens": 5,
        "tokenizer": "a",
        "add_bos_token": True,
    }
    secrets = dict.fromkeys(["api_key", "token", "auth_token", "header", "X-Api-Key"], "secret")
    url = "https://user:p@ss@example.org/v1?key=secret&version=2"
    assert remove_credentials(public | secrets | {"extra": secrets, "base_url": url}) == public | {
        "extra": {},
        "base_url": "https://example.org/v1?key=&version=2",
    }


def test_a_key_inside_a_list_is_removed():
    settings = {"fallbacks": [{"model": "b", "api_key": "secret"}], "until": ("a",)}
    assert remove_credentials(settings) == {"fallbacks": [{"model": "b"}], "until": ("a",)}
