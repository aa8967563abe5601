"""Selection of the API key that a host may receive."""

import ipaddress
import os

from yarl import URL

from afrisenti_tasks.errors import AfriSentiError

_PROVIDER_HOSTS = {"OPENAI_API_KEY": ".api.openai.com", "ANTHROPIC_API_KEY": ".api.anthropic.com"}
_AZURE_DOMAINS = (".azure.com", ".azure.us", ".azure.cn", ".azure-api.net")


def is_loopback(url: URL) -> bool:
    try:
        return ipaddress.ip_address(url.host or "").is_loopback
    except ValueError:
        return url.host == "localhost"


def select_api_key(url: URL, api_key_env: object, default_key: str) -> str:
    """Return the value of the variable `api_key_env`, or `default_key` if `url` may receive it."""
    if api_key_env is not None:
        if key := os.environ.get(str(api_key_env), "").strip():
            return key
        # The value is not shown, because it may be the key itself.
        raise AfriSentiError("api_key_env must be the name of an environment variable that is set.")
    hosts = tuple(
        host for name, host in _PROVIDER_HOSTS.items() if os.environ.get(name) == default_key
    )
    is_provider = url.scheme == "https" and f".{url.host}".endswith(hosts)
    return default_key.strip() if not hosts or is_provider or is_loopback(url) else ""


def create_key_headers(url: URL, key: str) -> dict[str, str]:
    """Return the headers that carry `key` to an OpenAI-compatible `url`."""
    is_azure = (url.host or "").endswith(_AZURE_DOMAINS) or "api-version" in url.query
    headers = {"Authorization": f"Bearer {key}"} | ({"api-key": key} if is_azure else {})
    return headers if key else {}
