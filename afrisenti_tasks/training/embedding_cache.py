"""Resumable embedding of the train and dev tweets of a probe."""

from collections.abc import Iterable
from pathlib import Path

from more_itertools import chunked
from safetensors.numpy import load_file, save_file
from tqdm import tqdm

from afrisenti_tasks.benchmark.signature import compute_short_hash
from afrisenti_tasks.classifiers.embeddings import Embeddings, TweetEmbedder
from afrisenti_tasks.training.staging import is_main_process
from afrisenti_tasks.utils.output import stage_output

_CHUNK_SIZE = 2048  # bounds the work that an interruption loses


def compute_embeddings(
    tweets: Iterable[str], embedder: TweetEmbedder, fingerprint: str, checkpoint_directory: Path
) -> dict[str, Embeddings]:
    """Embed each distinct tweet, reusing the chunks saved for the encoder with `fingerprint`."""
    sorted_tweets = sorted(set(tweets), key=lambda tweet: (-len(tweet), tweet))
    embeddings: dict[str, Embeddings] = {}
    with tqdm(total=len(sorted_tweets), desc="Embedding", unit="tweet") as progress_bar:
        for index, chunk in enumerate(chunked(sorted_tweets, _CHUNK_SIZE)):
            digest = compute_short_hash([fingerprint, chunk])
            path = checkpoint_directory / f"checkpoint-{index}-{digest}.safetensors"
            if path.exists():
                rows = load_file(path)["embeddings"]
                progress_bar.update(len(chunk))
            else:
                rows = embedder.embed_tweets(chunk, progress_bar.update)
                if is_main_process():
                    with stage_output(path) as staging_path:
                        save_file({"embeddings": rows}, staging_path)
            embeddings |= zip(chunk, rows, strict=True)
    return embeddings
