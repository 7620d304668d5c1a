"""One pass over a dataset's tree: its files, and hashes that notice any change to them."""

import array
import hashlib
import os
import re
from dataclasses import dataclass, field

import numpy as np

from bench.core.errors import InputError
from bench.data.description import DESCRIPTION, UPLOADING
from bench.data.index import Integers
from bench.data.names import Names
from bench.data.storage import Storage
from bench.data.work import Say, Tally
from bench.vision.images import IMAGE_SUFFIXES

MOST_NAMED = 5
ARRAYS = ("images.npy", "labels.npy")
_TFRECORD = re.compile(r"(\.(tfrecords?|tfrec|tfr|records?)([-_]\d+)?|-\d+-of-\d+)(\.gz(ip)?)?$")


@dataclass
class Files:
    names: Names
    sizes: Integers


@dataclass
class Listing:
    # By the format that their names suggest.
    files: dict[str, Files] = field(default_factory=dict)
    fingerprint: str = ""
    stamp: str = ""
    ignored: int = 0
    ignored_names: list[str] = field(default_factory=list)
    described: bool = False

    def ignore(self, name: str) -> None:
        self.ignored += 1
        if len(self.ignored_names) < MOST_NAMED:
            self.ignored_names.append(name)


def list_files(storage: Storage, say: Say) -> Listing:
    listing, tally = Listing(), Tally(say, f"Listing {storage.root}", None)
    found: dict[str, tuple[bytearray, array.array[int]]] = {}
    fingerprint, stamp = hashlib.sha256(), hashlib.sha256()
    for name, size, version, litter in storage.entries():
        tally.add(1)
        encoded = os.fsencode(name) + b"\0"
        stamp.update(encoded + f"{size} {version}\0".encode())
        format = None if litter else _format_by_name(name.lower())
        if format:
            if format not in found:
                found[format] = bytearray(), array.array("q")
            found[format][0].extend(encoded)
            found[format][1].append(size)
            fingerprint.update(encoded + b"%d\0" % size)
        elif name == DESCRIPTION:
            listing.described = True
        elif name == UPLOADING:
            raise InputError(
                f"The upload to {storage.root} has not finished. Wait for it, or run it again."
            )
        else:
            listing.ignore(name)
    for format, (names, sizes) in found.items():
        listing.files[format] = Files(Names(bytes(names)), np.array(sizes, np.int64))
    listing.fingerprint, listing.stamp = fingerprint.hexdigest(), stamp.hexdigest()
    return listing


def _format_by_name(name: str) -> str | None:
    if name.endswith(IMAGE_SUFFIXES):
        return "files"
    if name.endswith((".tar", ".tar.gz", ".tgz")):
        return "webdataset"
    if name.rpartition("/")[2] in ARRAYS:
        return "memory"
    return "tfrecord" if _TFRECORD.search(name) else None
