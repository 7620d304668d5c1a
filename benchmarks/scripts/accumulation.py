"""A text classifier, bound by its loader: 2 workers × 4 samples / 80 ms = 100 samples/s."""

import argparse
import time

import torch
import truth
from pace import Pace
from torch import nn
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader, Dataset

reading = Pace(0.02, slack=0)

ACCUMULATE = 4
VALIDATE_EVERY = 25


class Reviews(Dataset):
    def __init__(self, size):
        self.texts = [torch.randint(1, 100, (5 + index % 20,)) for index in range(size)]

    def __len__(self):
        return len(self.texts)

    def __getitem__(self, index):
        reading.wait()
        return {"input_ids": self.texts[index], "label": index % 2}


def collate(examples):
    input_ids = pad_sequence([example["input_ids"] for example in examples], batch_first=True)
    return {
        "input_ids": input_ids,
        "attention_mask": (input_ids != 0).long(),
        "labels": torch.tensor([example["label"] for example in examples]),
    }


class Classifier(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(100, 16, padding_idx=0)
        self.head = nn.Linear(16, 2)

    def forward(self, input_ids, attention_mask, labels):
        time.sleep(0.015)
        mask = attention_mask.unsqueeze(-1)
        pooled = (self.embedding(input_ids) * mask).sum(1) / mask.sum(1)
        return nn.functional.cross_entropy(self.head(pooled), labels)


def evaluate(model, loader):
    model.eval()
    with torch.inference_mode():
        losses = [model(**batch).item() for batch in loader]
    model.train()
    return sum(losses) / len(losses)


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--epochs", type=int, default=15)
    args = parser.parse_args()
    torch.set_num_threads(1)

    train_loader = DataLoader(Reviews(195), 4, shuffle=True, num_workers=2, collate_fn=collate)
    val_loader = DataLoader(Reviews(12), 6, collate_fn=collate)
    model = Classifier()
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)

    for epoch in range(args.epochs):
        for step, batch in enumerate(train_loader, 1):
            batch = {name: value.to("cpu") for name, value in batch.items()}
            (model(**batch) / ACCUMULATE).backward()
            if step % ACCUMULATE == 0 or step == len(train_loader):
                nn.utils.clip_grad_norm_(model.parameters(), 1.0)
                optimizer.step()
                optimizer.zero_grad()
            truth.step(len(batch["labels"]), int(batch["attention_mask"].sum()))
            if step % VALIDATE_EVERY == 0:
                truth.pause()
                print(f"epoch {epoch}, step {step}: {evaluate(model, val_loader):.3f}")
        truth.pause()


if __name__ == "__main__":
    main()
