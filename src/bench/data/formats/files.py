"""One file for each sample, in a folder for each class."""

import io
import time
from collections.abc import Iterator
from pathlib import Path

from bench.core.formats import Content, UnreadableError
from bench.data.classes import folder_of_class
from bench.data.formats.codec import Codec, Findings, Sample, Samples, Target, describe_problem
from bench.data.index import Damage, Split
from bench.data.storage import Storage
from bench.data.work import ahead, spans
from bench.host.cores import whole_cores

_SCANNED_PER_TASK, _WRITTEN_PER_TASK = 64, 256
_THREADS_WHEN_WAITING = 16


class Files(Codec):
    def scan_split(self, storage: Storage, split: Split, thorough: bool) -> Iterator[Findings]:
        remote = not storage.is_folder
        examine = self.layout.content.examine

        def scan(span: range) -> Findings:
            found = Findings(size=int(split.sizes[span.start : span.stop].sum()))
            for name in map(split.files.__getitem__, span):
                try:
                    file = io.BytesIO(storage.read(name)) if remote else storage.open(name, 4096)
                    with file:
                        found.kinds[examine(file, thorough, found.ranges)] += 1
                except (UnreadableError, OSError) as error:
                    problem = describe_problem(error, storage, name)
                    found.damaged.append(Damage(split.name, name, problem))
            return found

        # Threads hide a disk's or a network's waits, but on cached files only fight over the GIL.
        tasks = iter(spans(len(split), 4 if remote else _SCANNED_PER_TASK))
        if thorough or remote:
            yield from ahead(scan, tasks, _THREADS_WHEN_WAITING if remote else whole_cores())
        waits = 0
        for span in tasks:
            began, used = time.perf_counter(), time.thread_time()
            found = scan(span)
            mostly_waited = time.perf_counter() - began > 4 * (time.thread_time() - used)
            waits = waits + 1 if mostly_waited else 0
            yield found
            if waits == 3:
                yield from ahead(scan, tasks, _THREADS_WHEN_WAITING)

    def write_split(self, folder: Path, samples: Samples, target: Target) -> Iterator[int]:
        content = self.layout.content
        classes = target.classes if samples.labelled else []

        def write(span: range) -> int:
            for number in span:
                write_file(folder, classes, f"{number:08d}", samples.get(number), content)
            return len(span)

        return ahead(write, spans(samples.count, _WRITTEN_PER_TASK), whole_cores())


def write_file(
    folder: Path, classes: list[str], stem: str, sample: Sample, content: Content
) -> None:
    encoded, ending = content.as_file(sample.content)
    if classes:
        folder = folder / folder_of_class(classes, sample.label)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / f"{stem}.{ending}").write_bytes(encoded)
