import math
import re

import torch
from sklearn.metrics import f1_score
from stubs import ROOT, SAMPLE, SMOL, build_requests, run_program
from transformers import AutoModelForCausalLM, AutoTokenizer

from afrisenti_tasks.benchmark.custom import load_custom_file
from afrisenti_tasks.benchmark.labels import AFRISENTI_LABELS as LABELS

INSTRUCTION = (
    "Classify the sentiment of the tweet as negative, positive or neutral. Answer with one word."
)


@torch.inference_mode()
def predict_with_transformers(tweets):
    tokenizer = AutoTokenizer.from_pretrained(SMOL)
    model = AutoModelForCausalLM.from_pretrained(SMOL, dtype=torch.float32)
    for tweet in tweets:
        messages = [{"role": "user", "content": f"{INSTRUCTION}\n\nTweet: {tweet}\nSentiment:"}]
        prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]
        output = model(torch.tensor([prompt]), logits_to_keep=1)
        probabilities = dict.fromkeys(LABELS, 0.0)
        for word in [*LABELS, *map(str.title, LABELS)]:
            first_token, *other_tokens = tokenizer.encode(word)
            log_likelihood = output.logits[0, -1].log_softmax(-1)[first_token]
            if other_tokens:  # only "Neutral", which has two tokens
                step = model(torch.tensor([[first_token]]), cache=output.cache)
                log_likelihood += step.logits[0, -1].log_softmax(-1)[other_tokens].sum()
            probabilities[word.lower()] += math.exp(log_likelihood)
        yield max(probabilities, key=probabilities.get)


def test_the_python_example_prints_the_score_that_plain_transformers_gives(tmp_path):
    result = run_program("python", ROOT / "examples/python_api.py", cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    documents = load_custom_file(SAMPLE)
    predictions = list(predict_with_transformers(document["tweet"] for document in documents))
    expected = f1_score([doc["label"] for doc in documents], predictions, average="weighted")
    assert result.stdout.startswith(f"weighted F1: {expected:.3f} +/- ")
    assert re.search(r"^v:4\|data:file#\w{8}\|split:custom\|", result.stdout, re.MULTILINE)


def test_the_text_prompt_example():
    options = {"prompt": ROOT / "examples/prompt.txt"}
    request = build_requests("afrisenti_tso", 3, options, limit=1)[0]
    assert request.args[0].count("You read Xitsonga tweets") == 1
    assert request.args[0].endswith(f"\n\nText: {request.doc['tweet']}\nLabel:")


def test_the_yaml_prompt_example():
    options = {"prompt": ROOT / "examples/prompts/@lang.yaml"}
    requests = build_requests("afrisenti_swa", 0, options, limit=1)
    assert requests[0].args[0].endswith(f"\n\nUjumbe: {requests[0].doc['tweet']}\nHisia:")
    assert [request.args[1] for request in requests[::2]] == [" hasi", " chanya", " wastani"]
