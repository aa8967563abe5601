"""Rendering of a protocol's turns as the prompt that a backend receives."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import cached_property
from itertools import cycle
from os.path import commonprefix
from typing import Any

from afrisenti_tasks.benchmark import chat
from afrisenti_tasks.benchmark.protocol import EvaluationProtocol
from afrisenti_tasks.benchmark.signature import compute_short_hash
from afrisenti_tasks.compat.backend import disable_thinking
from afrisenti_tasks.errors import AfriSentiError, GenerationRequiredError

# A template that leaves this text unchanged is assumed to insert any tweet verbatim.
_PROBE_TWEET = " \n\"Afri\" 'Senti' <&> {\\} ሰላም  Probe\t\n "
_PROBE_INSTRUCTION = "AfriSentiSystemText"


@dataclass(frozen=True)
class ChatSettings:
    """The settings of a run that determine how turns become a prompt.

    Attributes:
        template: The backend's `apply_chat_template`, or `None` without `--apply_chat_template`.
        multiturn: Whether shots are separate turns of the conversation.
        implicit_block: See `Evaluation.implicit_reasoning_block`.
    """

    template: Callable[..., Any] | None = None
    system_instruction: str | None = None
    multiturn: bool = False
    implicit_block: str = ""


@dataclass(frozen=True)
class PromptRenderer:
    """With `ends_at_answer`, a prompt ends where the final answer starts, as likelihoods need."""

    protocol: EvaluationProtocol
    settings: ChatSettings
    ends_at_answer: bool
    generation_task_name: str

    def __post_init__(self) -> None:
        template = self.settings.template
        if template and not self.is_server_side and chat.render_assistant_header(template) is None:
            raise AfriSentiError(
                "The chat template omits a user message that is plain text, so the model would "
                "not see the tweet. Run without --apply_chat_template, or run "
                f"{self.generation_task_name} through a chat endpoint."
            )

    def render(self, tweet: str) -> Any:
        """Return the prompt for `tweet`: text, or a list of messages in the backend's encoding."""
        if self._prompt_parts:  # Rendering a Jinja template for each tweet is slower than a GPU.
            return tweet.join(self._prompt_parts)
        return self._render_template(tweet)

    @cached_property
    def is_server_side(self) -> bool:
        """Whether the backend sends messages, to which a server applies the chat template."""
        template = self.settings.template
        return template is not None and not isinstance(template(self._assign_roles(["a"])), str)

    def get_signature_fields(self) -> dict[str, str]:
        """Return the `chat`, `template` and `system` fields of the signature."""
        template, system_instruction = self.settings.template, self.settings.system_instruction
        fields = {"chat": "no", "template": "none"}
        if template:
            fields["chat"] = (
                "multiturn" if self.settings.multiturn and self.protocol.shots else "yes"
            )
            fields["template"] = "server" if self.is_server_side else self._hash_template(template)
        system = compute_short_hash(system_instruction) if system_instruction else "none"
        return fields | {"system": system}

    def _hash_template(self, template: chat.ChatTemplate) -> str:
        """Hash a fixed conversation, so that the value is the same for every prompt and seed."""
        messages = self._assign_roles(["a", "b", "c"])
        texts = [template(messages)]
        with self._select_thinking_mode():
            texts.append(template(messages) + self.settings.implicit_block)
        return compute_short_hash([chat.mask_dates(text) for text in texts])

    @cached_property
    def _prompt_parts(self) -> list[str] | None:
        """The text around the tweet, or `None` if the prompt must be rendered for each tweet."""
        if self.is_server_side:
            return None
        parts: list[str] = self._render_template(_PROBE_TWEET).split(_PROBE_TWEET)
        return parts if len(parts) == self.protocol.prompt.placeholder_count + 1 else None

    def _render_template(self, tweet: str) -> Any:
        if self.settings.template is None:
            text = self.protocol.join_turns(self.protocol.build_turns(tweet))
            return "\n\n".join(filter(None, [self.settings.system_instruction, text]))
        with self._select_thinking_mode():
            prompt = self.settings.template(self._build_messages(tweet))
        if self.is_server_side:
            return prompt
        removed_suffix, added_suffix = self._suffix_replacement
        return prompt.removesuffix(removed_suffix) + added_suffix

    @cached_property
    def _suffix_replacement(self) -> tuple[str, str]:
        """The end of the generation prompt, and the text that replaces it."""
        template, history = self.settings.template, self._build_messages("")[:-1]
        assert template is not None
        with self._select_thinking_mode():
            generation_header = chat.render_assistant_header(template, history) or ""
            if not self.ends_at_answer:
                return "", ""
            answer_header = chat.find_answer_header(template, history)
        if answer_header is None:
            raise GenerationRequiredError(
                "Cannot determine where the final answer starts under this chat template, whose "
                f"generation prompt ends in {generation_header[-60:]!r}. Run "
                f"{self.generation_task_name} instead."
            )
        shared_length = len(commonprefix([generation_header, answer_header]))  # noqa: RUF071
        return generation_header[shared_length:], answer_header[
            shared_length:
        ] + self.settings.implicit_block

    def _select_thinking_mode(self) -> AbstractContextManager[Any]:
        template = self.settings.template
        return disable_thinking(template) if template and self.ends_at_answer else nullcontext()

    def _build_messages(self, tweet: str) -> list[chat.Message]:
        turns = self.protocol.build_turns(tweet)
        turns = turns if self.settings.multiturn else [self.protocol.join_turns(turns)]
        messages = self._assign_roles(turns)
        if instruction := self.settings.system_instruction:
            if self._renders_system_message:
                return [{"role": "system", "content": instruction}, *messages]
            messages[0]["content"] = f"{instruction}\n\n{messages[0]['content']}"
        return messages

    @cached_property
    def _renders_system_message(self) -> bool:
        """lm-eval drops a system message that the template rejects, and some templates omit it."""
        assert self.settings.template is not None
        messages = [{"role": "system", "content": _PROBE_INSTRUCTION}, *self._assign_roles(["a"])]
        return _PROBE_INSTRUCTION in str(self.settings.template(messages))

    @staticmethod
    def _assign_roles(turns: list[str]) -> list[chat.Message]:
        roles = cycle(["user", "assistant"])
        return [{"role": role, "content": turn} for role, turn in zip(roles, turns, strict=False)]
