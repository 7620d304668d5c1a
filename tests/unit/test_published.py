"""Public datasets, from a server on loopback and from local archives."""

import dataclasses
import hashlib
import http.server
import io
import os
import pickle
import tarfile
import threading
from pathlib import Path

import numpy as np
import pytest

from bench.core.errors import InputError
from bench.data.storage import Storage
from bench.vision.datasets import published
from odd_images import saved
from probes import probe
from support import prepared


def tar(members):
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode="w:gz") as archive:
        for name, content in members.items():
            header = tarfile.TarInfo(name)
            header.size = len(content)
            archive.addfile(header, io.BytesIO(content))
    return file.getvalue()


NAMES = ["train/n01/a.JPEG", "train/n02/b.JPEG", "val/n02/c.JPEG"]
IMAGENETTE = tar({f"top/{name}": saved(probe(n), "JPEG") for n, name in enumerate(NAMES)})


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("BENCH_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr("bench.data.download.time.sleep", lambda _: None)


@pytest.fixture
def server(monkeypatch):
    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            start = int(self.headers.get("Range", "bytes=0-")[6:-1]) if served.ranges else 0
            served.starts.append(start)
            if len(served.starts) > served.most_requests:
                return self.send_error(404)
            self.send_response(206 if start else 200)
            self.send_header("Content-Length", len(served.content) - start)
            self.end_headers()
            return self.wfile.write(served.content[start:][: served.most_bytes])

    files = {"imagenette2.tgz": hashlib.md5(IMAGENETTE).hexdigest()}
    monkeypatch.setattr(
        published, "imagenette", dataclasses.replace(published.imagenette, files=files)
    )
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as served:
        served.content, served.starts, served.ranges = IMAGENETTE, [], True
        served.most_bytes, served.most_requests = None, 99
        served.settings = [
            "dataset=imagenette",
            f"dataset.url=http://127.0.0.1:{served.server_port}",
        ]
        threading.Thread(target=served.serve_forever, daemon=True).start()
        yield served
        served.shutdown()


def test_a_download_is_made_once_and_announced(server):
    said = []
    index = prepared(*server.settings, say=said.append)
    assert (index.classes, list(index.held_out.labels)) == (["n01", "n02"], [1])
    assert said[0].startswith("Downloading http://127.0.0.1") and " MB)" in said[0]
    assert (prepared(*server.settings).root, server.starts) == (index.root, [0])


@pytest.mark.parametrize("ranges", [True, False])
def test_a_broken_download_carries_on_in_a_later_run(server, ranges):
    server.most_bytes, server.most_requests = 1000, 2
    with pytest.raises(InputError, match=r"404.*kept.*dataset\.archive"):
        prepared(*server.settings)
    server.most_bytes, server.most_requests, server.ranges = None, 99, ranges
    assert len(prepared(*server.settings).splits["train"]) == 2
    assert server.starts == [0, 1000, 2000, 2000 if ranges else 0]


def test_a_wrong_checksum_is_refused_and_not_kept(server):
    server.content = IMAGENETTE[:-1] + b"!"
    with pytest.raises(InputError, match="MD5 checksum"):
        prepared(*server.settings)
    server.content = IMAGENETTE
    assert prepared(*server.settings).classes == ["n01", "n02"]


def from_archive(name, tmp_path, content):
    (tmp_path / "copy").write_bytes(content)
    return prepared(f"dataset={name}", f"dataset.archive='{tmp_path}/copy'")


def test_caltech_from_a_local_archive(tmp_path):
    members = {f"top/00{n}.thing/1.jpg": saved(probe(n), "JPEG") for n in (1, 2)}
    index = from_archive("caltech256", tmp_path, tar(members | {"top/001.thing/RENAME2": b"#"}))
    assert (index.classes, index.ignored) == (["001.thing", "002.thing"], 1)


def test_cifar_from_a_local_archive(tmp_path):
    planes = np.random.default_rng(0).integers(0, 256, (2, 3, 32, 32), np.uint8)
    batch = pickle.dumps({"data": planes.reshape(2, -1), "labels": [3, 9]}, protocol=4)
    members = dict.fromkeys(("c/data_batch_1", "c/data_batch_2", "c/test_batch"), batch)
    index = from_archive("cifar10", tmp_path, tar(members))
    images, labels = index.layout.codec.load_split(Storage(index.root), index.splits["train"])
    assert np.array_equal(images[3], planes[1].transpose(1, 2, 0))
    assert [index.classes[label] for label in labels] == ["cat", "truck"] * 2


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("imagenette", b"<html>", "cannot be read as imagenette"),
        ("imagenette", IMAGENETTE[:-2000], "cannot be read as imagenette"),
        ("imagenette", tar({"top/../../out.jpg": b""}), "outside"),
        ("cifar10", tar({"c/data_batch_1": pickle.dumps(os.getcwd)}), "only arrays"),
    ],
    ids=["not a tar", "cut", "escaping", "code in a pickle"],
)
def test_bad_archives_leave_nothing(name, content, message, tmp_path):
    with pytest.raises(InputError, match=message):
        from_archive(name, tmp_path, content)
    assert not [path for path in (tmp_path / "cache/datasets").iterdir() if path.is_dir()]


@pytest.mark.heavy
def test_debians_fashion_mnist():
    assert Path(published.fashion_mnist.installed).is_dir(), "apt install dataset-fashion-mnist"
    said = []
    index = prepared("dataset=fashion-mnist", say=said.append)
    images, labels = index.layout.codec.load_split(Storage(index.root), index.splits["train"])
    assert (images.shape, len(index.held_out)) == ((60000, 28, 28, 1), 10000)
    assert list(np.bincount(labels)) == [6000] * 10
    assert (images.mean() / 255, images.std() / 255) == pytest.approx((0.286, 0.353), abs=0.001)
    assert not any("checksum" in line for line in said)
