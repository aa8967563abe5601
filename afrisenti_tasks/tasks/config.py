"""Validation of a task's YAML keys, and the defaults that its class adds."""

from collections.abc import Collection
from typing import Any

from lm_eval.config.task import TaskConfig

from afrisenti_tasks.errors import AfriSentiError

_REQUIRED_KEYS = ("doc_to_text", "doc_to_target", "doc_to_choice")
_HONOURED_KEYS = (
    *_REQUIRED_KEYS, "custom_dataset", "dataset_kwargs", "dataset_name", "dataset_path",
    "description", "doc_to_decontamination_query", "fewshot_delimiter", "fewshot_split",
    "metadata", "metric_list", "num_fewshot", "process_docs", "should_decontaminate", "tag",
    "target_delimiter", "task", "task_alias", "test_split", "training_split", "unsafe_code",
    "validation_split",
)  # fmt: skip


def complete_config(
    config: dict[str, Any], template: dict[str, Any], harness_metrics: Collection[str]
) -> dict[str, Any]:
    """Validate `config`, and add the metrics, version and generation settings of `template`.

    `harness_metrics` are the metrics of lm-eval that the task may list besides the template's.
    """
    name = config.get("task")
    fixed_values = {key: template[key] for key in ("output_type", "process_results")}
    merged_keys = [key for key in ("generation_kwargs", "metadata") if key in template]
    for key, value in config.items():
        default = fixed_values.get(key, getattr(TaskConfig, key, NotImplemented))
        if key not in (*_HONOURED_KEYS, *merged_keys) and value != default:
            raise AfriSentiError(
                f"{name}: {template['class'].__name__} does not support the key {key} with the "
                f"value {str(value)[:80]!r}. Remove it."
            )
    if missing_keys := [key for key in _REQUIRED_KEYS if config.get(key) is None]:
        raise AfriSentiError(f"{name}: expected the key {missing_keys[0]}, got none.")
    metrics = {entry["metric"]: dict(entry) for entry in template["metric_list"]}
    for entry in config.get("metric_list") or ():
        if (metric := entry.get("metric")) not in (*metrics, *harness_metrics):
            raise AfriSentiError(
                f"{name}: metric_list must name metrics among "
                f"{', '.join([*metrics, *harness_metrics])}, got {metric!r}."
            )
        metrics[metric] = metrics.get(metric, {}) | entry
    merged_values = {key: template[key] | (config.get(key) or {}) for key in merged_keys}
    return config | fixed_values | merged_values | {"metric_list": list(metrics.values())}
