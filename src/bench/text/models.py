"""A causal language model with random weights, built from a config of Transformers."""

from typing import Any

import torch
from transformers import CONFIG_MAPPING, AutoConfig, AutoModelForCausalLM

from bench.core.errors import WorkloadError, nearest_hint
from bench.text.formats import TOKEN_IDS
from bench.text.tokenizer import Tokenizer, first_line
from bench.workload.job import Job

# Without model.arch: a Llama that is small enough for a CPU.
_SMALL = {
    "hidden_size": 128,
    "intermediate_size": 384,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
}


def causal_lm(job: Job) -> Any:
    settings = job.config.model
    try:
        config = _config(job)
        config.use_cache = False
        # A published config names the type of its stored weights, and `precision` decides here.
        model = AutoModelForCausalLM.from_config(config, trust_remote_code=False).float()
    except (OSError, ValueError, TypeError) as error:
        raise WorkloadError(
            f"Cannot build model.arch={settings.arch} ({first_line(error)}). Give the name of a "
            "causal language model on the Hugging Face Hub, its config.json, or a type like gpt2."
        ) from None
    if job.config.is_text:
        _check_fits(job, config.get_text_config())
        if job.config.text.batching == "pack" and not _keeps_sequences_apart(model):
            job.report.warn(
                "packed_together",
                "In this model the sequences of a packed row attend to each other, so it learns "
                "something else than with padding. Use a newer Transformers, or another model.",
            )
    return model


def _config(job: Job) -> Any:
    name, options = job.config.model.arch, job.config.model.options
    if name and name not in CONFIG_MAPPING:
        stored = AutoConfig.from_pretrained(name, trust_remote_code=False)
        kind, values = type(stored), stored.to_dict()
    else:
        kind, values = CONFIG_MAPPING[name or "llama"], {}
        if name is None:
            values = _SMALL | {"max_position_embeddings": job.config.text.max_length}
            values["vocab_size"] = _vocabulary(job)
    known = [*kind(**values).to_dict(), *kind.attribute_map, "attn_implementation"]
    for key in options.keys() - set(known):
        raise WorkloadError(
            f"model.options.{key} is no setting of {kind.__name__}. {nearest_hint(key, known)}"
            "Leave it out."
        )
    renamed = {kind.attribute_map.get(key, key): value for key, value in options.items()}
    return kind(**values | renamed)


def _vocabulary(job: Job) -> int:
    """How many IDs the model must know."""
    config = job.config
    has_size = config.text.tokenizer or config.model.arch or "vocab_size" in config.model.options
    if config.is_text and job.dataset.kinds is None and not has_size:
        raise WorkloadError(
            "The dataset has not been scanned, so its vocabulary is not known. Add text.tokenizer, "
            "+model.options.vocab_size=N or dataset.survey=true."
        )
    stored = int(job.dataset.ranges.get(TOKEN_IDS, [0, 0])[1]) + 1
    if job.dataset.kinds and "text" not in job.dataset.kinds and not job.config.text.tokenizer:
        return stored
    return max(stored, Tokenizer(job.config.text.tokenizer).size)


def _check_fits(job: Job, config: Any) -> None:
    if (needed := _vocabulary(job)) > config.vocab_size:
        raise WorkloadError(
            f"The model knows {config.vocab_size} tokens, and the data has {needed}. Use its own "
            f"text.tokenizer, or add +model.options.vocab_size={needed}."
        )
    most, length = getattr(config, "max_position_embeddings", None), job.config.text.max_length
    if most and 0 < most < length:
        raise WorkloadError(
            f"The model takes {most} tokens, and text.max_length is {length}. Lower that, or add "
            f"+model.options.max_position_embeddings={length}."
        )


def _keeps_sequences_apart(model: Any) -> bool:
    """Whether the second of two packed sequences gets the same scores after another first."""
    ids, positions = torch.tensor([[0, 0, 1, 1], [1, 1, 1, 1]]), torch.tensor([[0, 1, 0, 1]] * 2)
    with torch.no_grad():
        first, second = model.eval()(input_ids=ids, position_ids=positions).logits[:, 2:]
    return torch.allclose(first, second, atol=1e-5)
