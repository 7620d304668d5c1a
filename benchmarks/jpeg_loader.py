"""An ordinary DataLoader on JPEG files, which can be told to do a known share of extra work."""

import torch
from PIL import Image
from torchvision import transforms


class Photos(torch.utils.data.Dataset):
    def __init__(self, files):
        self.files = files
        self.transform = transforms.Compose(
            [
                transforms.RandomResizedCrop(224),
                transforms.ToTensor(),
                transforms.Normalize([0.5] * 3, [0.2] * 3),
            ]
        )

    def __len__(self):
        return 10**5

    def __getitem__(self, index):
        image = Image.open(self.files[index % len(self.files)]).convert("RGB")
        return self.transform(image), 0


def make(context):
    """With `extra=0.1`, it loads 11 images for each 10 that it counts."""
    files = sorted(p for p in context.root.rglob("*") if p.suffix.lower() in (".jpg", ".jpeg"))
    size = round(context.batch_size * (1 + context.options.get("extra", 0)))
    order = torch.Generator().manual_seed(context.seed)
    loader = torch.utils.data.DataLoader(
        Photos(files), size, shuffle=True, generator=order, num_workers=context.workers
    )
    loader.samples_in = lambda batch: context.batch_size
    return loader
