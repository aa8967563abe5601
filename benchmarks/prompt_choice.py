"""Score the built-in prompts on the dev split with several small models. See docs/prompts.md."""

import lm_eval
from lm_eval.api.registry import get_model

PROMPT_NAMES = ("default", "bare", "definitions")
# Each entry is a model, whether to apply its chat template, a group, and the tweets per language.
EVALUATIONS = (
    ("HuggingFaceTB/SmolLM2-135M-Instruct", True, "afrisenti_all", 60),
    ("HuggingFaceTB/SmolLM2-360M-Instruct", True, "afrisenti_all", 60),
    ("google/flan-t5-small", False, "afrisenti_all", 60),
    ("openai-community/gpt2", False, "afrisenti_all", 60),
    ("HuggingFaceTB/SmolLM2-360M-Instruct", True, "afrisenti_gen_all", 10),
)


def main():
    for model_name, apply_chat_template, group, limit in EVALUATIONS:
        model = get_model("hf-fast")(pretrained=model_name, device="cpu")
        cells = []
        for prompt_name in PROMPT_NAMES:
            metrics = lm_eval.simple_evaluate(
                model=model,
                tasks=[group],
                limit=limit,
                apply_chat_template=apply_chat_template,
                metadata={"afrisenti_prompt": prompt_name, "afrisenti_split": "dev"},
            )["results"][group]
            score, stderr = metrics["weighted_f1,none"], metrics["weighted_f1_stderr,none"]
            cells.append(
                f"{prompt_name} {100 * score:.1f} ± {100 * stderr:.1f}, "
                f"{metrics['unparsed,none']:.0%} unparsed"
            )
        print(model_name, group, *cells, sep=" | ", flush=True)


if __name__ == "__main__":
    main()
