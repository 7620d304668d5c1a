"""The loader libraries beside each other, locally and from S3, and each beside a script by hand."""

import argparse
import os
import sys
import tempfile
from pathlib import Path

import libraries_by_hand
from bench.sweep.control.start import start
from bench.sweep.store.datasets import Datasets
from command import bench
from loaders import write_images
from s3_server import BUCKET, ENVIRONMENT, proxy, seaweedfs

DELAY, TARGET = 0.020, 0.97
BY_HAND = {
    "webdataset": "loader=webdataset",
    "litdata": "loader=litdata",
    "hf_mapped": "loader=hf-datasets",
    "hf_streaming": "loader=hf-datasets loader.streaming=true",
    "grain": "loader=grain",
    "torchdata": "loader=torchdata",
    "spdl": "loader=spdl",
}
LIBRARIES = ["+experiment=libraries", "loader.streaming=false,true"]


def ratio(cell):
    found = cell["comparison"]
    if not found:
        return ""
    return f"{found['ratio']:.3f}× [{found['low'] or 0:.3f}, {found['high'] or 0:.3f}]"


def rank(title, words, folder):
    sweep = bench([*LIBRARIES, *words], folder)
    print(f"{title}, in {sweep['seconds']:.0f} s:")
    for cell, work in ((cell, cell["same_work"]) for cell in sweep["cells"]):
        figures = [cell["metrics"].get(name, 0) for name in ("samples_per_sec", "first_batch_sec")]
        said = "{:4.0f} samples/s, first batch {:.2f} s".format(*figures)
        print(f"  {cell['cell']:42} {said}, same work {work}  {ratio(cell)}", flush=True)


def beside_scripts(data, folder):
    """Both read the copy that the library has written."""
    are_met = []
    for name, loader in BY_HAND.items():
        (cell,) = start([*data, *loader.split(), "dry_run=true"], ()).plan.cells
        copy = Datasets(print).index_of(cell.config).root
        by_hand = f"label=script loader=custom loader.factory={libraries_by_hand.__file__}:{name}"
        words = ["dataset=folder", f"dataset.path={copy}", "task=load", "sweep.check=false"]
        words += [f"sweep.cells=['{by_hand}','label=bench {loader}']", "sweep.compare=label"]
        found = bench([*words, "measure.seconds=4"], folder)["cells"][1]
        print(f"  {name:14} beside its script: {ratio(found)}", flush=True)
        are_met.append(found["comparison"]["ratio"] >= TARGET)
    return all(are_met)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path, help="any photographs, to be cut to ImageNet's sizes")
    parser.add_argument("--only", choices=("local", "s3", "scripts"))
    options = parser.parse_args()
    os.environ.update(ENVIRONMENT, HF_HUB_OFFLINE="1")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        os.environ["BENCH_CACHE"] = f"{folder}/cache"
        write_images(options.photos, folder / "images")
        data = ["dataset=folder", f"dataset.path={folder}/images"]
        if options.only in (None, "local"):
            rank("From the page cache", data, folder / "outputs")
        if options.only in (None, "s3"):
            with seaweedfs(folder) as direct, proxy(direct, DELAY) as endpoint:
                source = [f"data_source.uri=s3://{BUCKET}/data", f"data_source.endpoint={endpoint}"]
                source += ["data_source=stream,fastfile", "measure.epochs=1"]
                rank("A first epoch from S3", [*data, *source], folder / "outputs")
        if options.only in (None, "scripts"):
            is_met = beside_scripts([*data, "dataset.copies=4"], folder / "outputs")
            sys.exit(0 if is_met else "A target was missed.")


if __name__ == "__main__":
    main()
