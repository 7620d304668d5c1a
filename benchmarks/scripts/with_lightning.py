"""Lightning, bound by its step: 16 samples / 40 ms = 400 samples/s."""

import argparse
import time

import lightning as L
import torch
import truth
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger
from pace import Pace
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

pace = Pace(0.0025)


class Digits(L.LightningDataModule):
    def setup(self, stage):
        self.train_set = TensorDataset(torch.randn(709, 1, 8, 8), torch.randint(10, (709,)))
        self.val_set = TensorDataset(torch.randn(160, 1, 8, 8), torch.randint(10, (160,)))

    def train_dataloader(self):
        return DataLoader(self.train_set, batch_size=16, shuffle=True)

    def val_dataloader(self):
        return DataLoader(self.val_set, batch_size=32)


class Classifier(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(nn.Flatten(), nn.Linear(64, 10))

    def training_step(self, batch, batch_idx):
        images, labels = batch
        pace.wait(len(images))
        loss = nn.functional.cross_entropy(self.net(images), labels)
        self.log("train_loss", loss)
        truth.step(len(images))
        return loss

    def validation_step(self, batch, batch_idx):
        truth.pause()
        pace.restart()
        images, labels = batch
        time.sleep(0.05)
        self.log("val_loss", nn.functional.cross_entropy(self.net(images), labels))

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), lr=1e-3)


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--epochs", type=int, default=17)
    args = parser.parse_args()
    torch.set_num_threads(1)
    trainer = L.Trainer(
        accelerator="cpu",
        max_epochs=args.epochs,
        accumulate_grad_batches=2,
        num_sanity_val_steps=2,
        logger=CSVLogger("logs"),
        log_every_n_steps=10,
        callbacks=[ModelCheckpoint("checkpoints", monitor="val_loss", save_last=True)],
    )
    trainer.fit(Classifier(), datamodule=Digits())
