"""Hugging Face's Trainer, bound by its step: 8 samples / 40 ms = 200 samples/s."""

import argparse

import torch
import truth
from pace import Pace
from torch.nn.utils.rnn import pad_sequence
from transformers import (
    BertConfig,
    BertForSequenceClassification,
    Trainer,
    TrainerCallback,
    TrainingArguments,
)

pace = Pace(0.005)


def examples(count):
    return [
        {"input_ids": torch.randint(1, 100, (4 + index % 10,)), "labels": index % 2}
        for index in range(count)
    ]


def collate(features):
    input_ids = pad_sequence([feature["input_ids"] for feature in features], batch_first=True)
    return {
        "input_ids": input_ids,
        "attention_mask": (input_ids != 0).long(),
        "labels": torch.tensor([feature["labels"] for feature in features]),
    }


def before_forward(model, args, inputs):
    mask = inputs["attention_mask"]
    pace.wait(len(mask))
    if model.training:
        truth.step(len(mask), int(mask.sum()))


class Pauses(TrainerCallback):
    def on_epoch_end(self, args, state, control, **kwargs):
        truth.pause()
        pace.restart()


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--epochs", type=int, default=17)
    epochs = parser.parse_args().epochs
    torch.set_num_threads(1)

    config = BertConfig(
        vocab_size=100,
        hidden_size=8,
        num_hidden_layers=1,
        num_attention_heads=1,
        intermediate_size=16,
        max_position_embeddings=16,
    )
    model = BertForSequenceClassification(config)
    model.register_forward_pre_hook(before_forward, with_kwargs=True)
    arguments = TrainingArguments(
        output_dir="results",
        num_train_epochs=epochs,
        per_device_train_batch_size=8,
        per_device_eval_batch_size=16,
        gradient_accumulation_steps=4,
        eval_strategy="epoch",
        save_strategy="epoch",
        save_total_limit=2,
        logging_steps=10,
        report_to="none",
        use_cpu=True,
    )
    trainer = Trainer(
        model=model,
        args=arguments,
        train_dataset=examples(333),
        eval_dataset=examples(64),
        data_collator=collate,
        callbacks=[Pauses()],
    )
    trainer.train()
    trainer.save_model()


if __name__ == "__main__":
    main()
