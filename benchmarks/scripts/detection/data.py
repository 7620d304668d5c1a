import queue
import threading
import time

import torch
from torch.utils.data import Dataset


class Scenes(Dataset):
    def __len__(self):
        return 183

    def __getitem__(self, index):
        time.sleep(0.001)
        objects = 1 + index % 6
        target = {
            "boxes": torch.rand(objects, 4),
            "labels": torch.randint(5, (objects,)),
            "image_id": index,
        }
        return torch.rand(3, 10 + index % 7, 12 + index % 5), target


def collate_fn(batch):
    images, targets = zip(*batch, strict=True)
    return list(images), list(targets)


class BackgroundGenerator(threading.Thread):
    def __init__(self, batches, depth=6):
        super().__init__(daemon=True)
        self.batches = batches
        self.queue = queue.Queue(depth)
        self.start()

    def run(self):
        for batch in self.batches:
            self.queue.put(batch)
        self.queue.put(None)

    def __iter__(self):
        while (batch := self.queue.get()) is not None:
            yield batch
