"""Generated documents. Most are short and a few are long, as in data for fine-tuning."""

import json
from pathlib import Path

import numpy as np

from bench.core.groups import DatasetConfig
from bench.data.cache import built_once
from bench.data.work import Say, spans

# Part of the cache's names: raise it whenever the documents change.
_VERSION = 1
_WORDS, _SHARDS = 2000, 8
# The number of words in a document is log-normal.
_MEDIAN_WORDS, _SIGMA = 20, 0.8


def generate(config: DatasetConfig, say: Say) -> Path:
    count = config.count or 0

    def build(root: Path) -> None:
        say(f"Generating the sample text ({count} documents); later runs reuse it.")
        rng = np.random.default_rng(config.seed)
        syllables = [start + vowel for start in "bdfgklmnprstvz" for vowel in "aeiou"]
        words = np.array(
            ["".join(rng.choice(syllables, rng.integers(1, 4))) for _ in range(_WORDS)]
        )
        frequencies = 1 / np.arange(1, _WORDS + 1)  # Zipf's law
        frequencies /= frequencies.sum()
        for shard, span in enumerate(spans(count, -(-count // _SHARDS))):
            with (root / f"train-{shard:02d}.jsonl").open("w", encoding="utf-8") as file:
                for _ in span:
                    length = 1 + int(_MEDIAN_WORDS * rng.lognormal(0, _SIGMA))
                    text = " ".join(rng.choice(words, length, p=frequencies))
                    print(json.dumps({"text": f"{text.capitalize()}."}), file=file)

    return built_once(f"sample-text-v{_VERSION}-{count}-{config.seed}", build)
