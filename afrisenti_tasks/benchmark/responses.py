"""A generated response together with the reason that generation ended."""

from typing import Self


class GeneratedText(str):
    """A response that records whether it reached the token limit. lm-eval treats it as a `str`."""

    truncated: bool

    def __new__(cls, text: str, truncated: bool = False) -> Self:
        response = super().__new__(cls, text)
        response.truncated = truncated
        return response
