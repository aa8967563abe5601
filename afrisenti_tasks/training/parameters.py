"""Selection of the encoder parameters that are trained."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import torch

from afrisenti_tasks.errors import AfriSentiError


def get_trainable_layers(model: Any, frozen_layers: int) -> dict[str, torch.nn.Module]:
    """Return the layers of `model` above the first `frozen_layers`, by module name."""
    name, layers = next(
        item for item in model.named_modules() if isinstance(item[1], torch.nn.ModuleList)
    )
    if frozen_layers >= len(layers):
        raise AfriSentiError(
            f"--frozen-layers must be below the model's {len(layers)} layers, got {frozen_layers}."
        )
    return {f"{name}.{index}": layers[index] for index in range(frozen_layers, len(layers))}


def freeze_lower_layers(model: Any, frozen_layers: int) -> None:
    """Freeze the embeddings and the first `frozen_layers` layers of `model`."""
    first_trainable_layer = next(iter(get_trainable_layers(model, frozen_layers).values()))
    first_trainable_parameter = next(first_trainable_layer.parameters())
    for parameter in model.parameters():
        if parameter is first_trainable_parameter:
            break
        parameter.requires_grad = False


def collect_token_ids(sequences: Iterable[list[int]], *extra_ids: int) -> torch.Tensor:
    """Return the distinct IDs in `sequences` and `extra_ids`, sorted for `torch.searchsorted`."""
    token_ids = {token_id for sequence in sequences for token_id in sequence}
    return torch.tensor(sorted(token_ids.union(extra_ids)))


@contextmanager
def restrict_embedding_rows(embedding: Any, token_ids: torch.Tensor) -> Iterator[None]:
    """Shrink an embedding to the rows of the sorted `token_ids`, and restore the others on exit.

    Unused rows are four fifths of LaBSE's weights. Their gradient is zero, so Adam without weight
    decay never changes them, but it would still process them and store their state.
    """
    full_weight, padding_id = embedding.weight, embedding.padding_idx
    id_list = token_ids.tolist()
    embedding.weight = torch.nn.Parameter(
        full_weight.detach()[token_ids], full_weight.requires_grad
    )
    embedding.padding_idx = id_list.index(padding_id) if padding_id in id_list else None
    hook = embedding.register_forward_pre_hook(
        lambda _, inputs: torch.searchsorted(token_ids.to(inputs[0].device), inputs[0].contiguous())
    )
    yield
    hook.remove()
    full_weight.data[token_ids] = embedding.weight.data.to(full_weight.device)
    embedding.weight, embedding.padding_idx = full_weight, padding_id
