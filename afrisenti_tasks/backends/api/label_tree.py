"""Label probabilities from top-k lists of next tokens.

A listed token may complete a spelling of a label, or only begin one (`Ne` in `Neutral`). A complete
spelling gives a lower bound on its probability. A model writes a spelling with one tokenization,
so its most probable unresolved prefix gives an upper bound. A prefix needs its own top list only
while those bounds leave the argmax undecided.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from afrisenti_tasks.backends.api.logprobs import UNKNOWN_BYTES, TopList

# The minimum total probability of the labels, if the response does not begin with one. Below it,
# the first token is assumed not to be at the answer position, as in reasoning without markers.
MIN_TOTAL_PROBABILITY = 0.01
_FLOAT32_RESOLUTION = 1e-7  # a remaining probability below this is rounding error


class Prefix(NamedTuple):
    """Tokens that begin `spellings`, and whose next-token list is unknown."""

    probability: float
    text: bytes
    token_count: int
    spellings: list[str]


class LabelTree:
    """The known next-token lists after one prompt. `labels` maps each spelling to its label."""

    def __init__(self, labels: Mapping[str, str]) -> None:
        self._labels = labels
        # Servers disagree on whether a token's text shows the space that begins a word.
        self._spelling_bytes = {
            spelling: spelling.encode().removeprefix(b" ") for spelling in labels
        }
        self._top_lists: dict[bytes, TopList] = {}
        self._probabilities: dict[str, float] = {}
        self._token_counts: dict[str, int] = {}  # of each spelling's shortest tokenization
        self._prefixes: list[Prefix] = []
        self._response_begins_with_label = False

    def add_steps(self, prefix: bytes, steps: Iterable[tuple[bytes, TopList]]) -> None:
        """Record the tokens generated after `prefix`, each with its top list."""
        is_first_response = not prefix
        for token, top_list in steps:
            self._top_lists.setdefault(prefix, top_list)
            prefix += token
            if is_first_response and prefix.removeprefix(b" ") in self._spelling_bytes.values():
                self._response_begins_with_label = True
        self._probabilities, self._prefixes = dict.fromkeys(self._labels, 0.0), []
        if self._top_lists:
            self._match_spellings(b"", 0, 1.0, list(self._labels))
        self._prefixes = [self._remove_resolved_spellings(prefix) for prefix in self._prefixes]

    def begins_spelling(self, text: bytes) -> bool:
        """Return whether `text` is a spelling or the start of one."""
        text = text.removeprefix(b" ")
        return any(spelling.startswith(text) for spelling in self._spelling_bytes.values())

    def find_deciding_prefix(self) -> Prefix | None:
        """Return the most probable prefix that could change the argmax, if there is one."""
        if not self._is_answer_position():
            return None
        lower_bounds = self._sum_by_label(self._probabilities)
        upper_bounds = self._sum_by_label(self._compute_upper_bounds())
        argmax_label = max(lower_bounds, key=lower_bounds.__getitem__)
        max_lower_bound = lower_bounds[argmax_label]
        candidate_labels = {
            label for label, bound in upper_bounds.items() if bound >= max_lower_bound
        }
        if max_lower_bound:
            candidate_labels.remove(argmax_label)
        if not self._select_prefixes(candidate_labels):
            return None
        prefixes = self._select_prefixes({argmax_label, *candidate_labels})
        return max(prefixes, key=lambda prefix: prefix.probability)

    def compute_log_likelihoods(self) -> dict[str, float]:
        """Return each spelling's log-likelihood. All are -inf if there is no prediction.

        A spelling with an unresolved prefix gets that prefix's probability. A label that is in no
        list gets half of its upper bound, which is finite for calibration and never the argmax.
        """
        has_label = any(self._probabilities.values()) and self._is_answer_position()
        if not has_label or self.find_deciding_prefix():
            return dict.fromkeys(self._labels, -math.inf)
        probabilities = self._compute_upper_bounds()
        label_probabilities = self._sum_by_label(probabilities)
        listed_probabilities = self._top_lists[b""].values()
        remaining_probability = max(1 - sum(listed_probabilities), _FLOAT32_RESOLUTION)
        max_label_probability = max(label_probabilities.values())
        unlisted_bound = min(remaining_probability, *listed_probabilities, max_label_probability)
        for spelling, label in self._labels.items():
            if not label_probabilities[label]:
                probabilities[spelling] = label_probabilities[label] = unlisted_bound / 2
        return {
            spelling: math.log(probability) if probability else -math.inf
            for spelling, probability in probabilities.items()
        }

    def _is_answer_position(self) -> bool:
        """Return whether the response begins with a label, or the labels are probable enough."""
        total_probability = sum(self._compute_upper_bounds().values())
        return self._response_begins_with_label or total_probability >= MIN_TOTAL_PROBABILITY

    def _match_spellings(
        self, text: bytes, token_count: int, probability: float, spellings: list[str]
    ) -> None:
        """Distribute `probability`, that of `text`, over the `spellings` that `text` begins."""
        top_list = self._top_lists.get(text)
        if top_list is None:
            self._prefixes.append(Prefix(probability, text, token_count, spellings))
            return
        for token, token_probability in top_list.items():
            child_text, candidate_spellings = (text + token).removeprefix(b" "), []
            for spelling in spellings:
                if not _can_begin(child_text, self._spelling_bytes[spelling]):
                    continue
                if self._spelling_bytes[spelling] == child_text:
                    self._probabilities[spelling] += probability * token_probability
                    known_count = self._token_counts.get(spelling, token_count + 1)
                    self._token_counts[spelling] = min(known_count, token_count + 1)
                elif child_text or spelling.startswith(" "):
                    candidate_spellings.append(spelling)
            if candidate_spellings:
                child_probability = probability * token_probability
                self._match_spellings(
                    text + token, token_count + 1, child_probability, candidate_spellings
                )

    def _remove_resolved_spellings(self, prefix: Prefix) -> Prefix:
        """Remove the spellings with a known tokenization that is shorter or more probable."""
        spellings = [
            spelling
            for spelling in prefix.spellings
            if prefix.token_count < self._token_counts.get(spelling, math.inf)
            and prefix.probability > self._probabilities[spelling]
        ]
        return prefix._replace(spellings=spellings)

    def _select_prefixes(self, labels: set[str]) -> list[Prefix]:
        return [
            prefix
            for prefix in self._prefixes
            if any(self._labels[spelling] in labels for spelling in prefix.spellings)
        ]

    def _compute_upper_bounds(self) -> dict[str, float]:
        upper_bounds = dict(self._probabilities)
        for prefix in self._prefixes:
            for spelling in prefix.spellings:
                upper_bounds[spelling] = max(upper_bounds[spelling], prefix.probability)
        return upper_bounds

    def _sum_by_label(self, probabilities: Mapping[str, float]) -> dict[str, float]:
        label_probabilities: dict[str, float] = defaultdict(float)
        for spelling, probability in probabilities.items():
            label_probabilities[self._labels[spelling]] += probability
        return label_probabilities


def _can_begin(text: bytes, spelling: bytes) -> bool:
    known_text, unknown_bytes, _ = text.partition(UNKNOWN_BYTES)
    next_byte = spelling[len(known_text) : len(known_text) + 1]
    return spelling.startswith(known_text) and not (unknown_bytes and next_byte.isascii())
