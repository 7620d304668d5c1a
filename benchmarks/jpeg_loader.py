"""An ordinary DataLoader on JPEG files, which can be told to do a known share of extra work."""

import torch
from PIL import Image
from torchvision import transforms


class Photos(torch.utils.data.Dataset):
    def __init__(self, files, extra):
        self.files, self.extra = files, extra
        self.transform = transforms.Compose(
            [
                transforms.RandomResizedCrop(224),
                transforms.ToTensor(),
                transforms.Normalize([0.5] * 3, [0.2] * 3),
            ]
        )

    def __len__(self):
        return 10**6

    def __getitem__(self, index):
        if int((index + 1) * self.extra) > int(index * self.extra):
            self.load(7 * index + 3)
        return self.load(index), 0

    def load(self, index):
        return self.transform(Image.open(self.files[index % len(self.files)]).convert("RGB"))


def make(context):
    """With `extra=0.1`, it decodes and transforms 11 images for each 10 that it delivers."""
    files = sorted(p for p in context.root.rglob("*") if p.suffix.lower() in (".jpg", ".jpeg"))
    dataset = Photos(files, context.options.get("extra", 0))
    return torch.utils.data.DataLoader(dataset, context.batch_size, num_workers=context.workers)
