"""Tiny random encoders, and helpers that score a classifier."""

import string

import numpy as np
import torch
import transformers
from stubs import SAMPLE, run_evaluation

from afrisenti_tasks.backends.classifier import ClassifierLM
from afrisenti_tasks.benchmark.labels import AFRISENTI_LABELS

CHARACTERS = string.ascii_lowercase + string.digits + string.punctuation
VOCABULARY = ["[CLS]", "[PAD]", "[SEP]", "[UNK]", "[MASK]", *CHARACTERS]
VOCABULARY += [f"##{character}" for character in CHARACTERS] + [f"unused{n}" for n in range(50)]


def save_tiny_encoder(
    directory,
    class_name="BertForSequenceClassification",
    output_names=AFRISENTI_LABELS,
    seed=0,
    layer_count=2,
):
    model_class = getattr(transformers, class_name)
    config = model_class.config_class(
        vocab_size=len(VOCABULARY),
        hidden_size=16,
        intermediate_size=32,
        num_hidden_layers=layer_count,
        num_attention_heads=2,
        max_position_embeddings=130,
        initializer_range=0.3,  # large enough for tweets to get distinct scores
        pad_token_id=1,
        id2label=dict(enumerate(output_names)),
    )
    torch.manual_seed(seed)
    model_class(config).save_pretrained(directory)
    token_ids = {token: index for index, token in enumerate(VOCABULARY)}
    transformers.BertTokenizer(token_ids, model_max_length=128).save_pretrained(directory)
    return directory


def evaluate_classifier(model_args, task="afrisenti_custom", options=(), **arguments):
    """Return the label log-probabilities that lm-eval logs, by tweet."""
    model = ClassifierLM.create_from_arg_string(model_args)
    options = ({"file": SAMPLE} if task == "afrisenti_custom" else {}) | dict(options)
    samples_by_task = run_evaluation(task, model, options, **arguments)["samples"]
    return {
        sample["doc"]["tweet"]: [score for score, _ in sample["filtered_resps"]]
        for samples in samples_by_task.values()
        for sample in samples
    }


def stack_scores(scores_by_tweet):
    return np.array(list(scores_by_tweet.values()))


def compute_reference_scores(model, tokenizer_directory, tweets):
    """Return log-probabilities from transformers alone, without batching."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(tokenizer_directory)
    with torch.no_grad():
        inputs = (tokenizer(tweet, truncation=True, return_tensors="pt") for tweet in tweets)
        return torch.cat([model.eval()(**row).logits for row in inputs]).log_softmax(-1).numpy()
