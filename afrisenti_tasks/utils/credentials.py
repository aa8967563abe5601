"""Removal of API keys and passwords from settings that are logged or published."""

import re
from collections.abc import Mapping
from typing import Any

# Names such as `think_end_token` and `max_tokens` refer to model tokens, and do not match.
_CREDENTIAL_NAME = re.compile(
    r"(^|[_-])key$|apikey|secret|password|credential|authorization|headers?$"
    r"|^((auth|use_auth|access|api|bearer|hf|session|azure_ad|aws_session)[_-])?token$",
    re.IGNORECASE,
)
_URL_CREDENTIALS = re.compile(r"(?<=://)[^/\s]*@")
_URL_QUERY_CREDENTIAL = re.compile(
    r"(?i)(?<=[?&])([\w-]*(?:key|token|sig|secret|password)=)[^&\s]+"
)


def remove_credentials(value: Any) -> Any:
    """Return `value` without the credentials in its mappings and URLs, in any container."""
    if isinstance(value, Mapping):
        return {
            name: remove_credentials(item)
            for name, item in value.items()
            if not _CREDENTIAL_NAME.search(str(name))
        }
    if type(value) in (list, tuple):
        return type(value)(map(remove_credentials, value))
    if isinstance(value, str) and "://" in value:
        return _URL_QUERY_CREDENTIAL.sub(r"\1", _URL_CREDENTIALS.sub("", value))
    return value
