import argparse
import errno
import json
import os
import sys
from pathlib import Path

from bench.core.channel import Channel
from bench.core.spec import TrialFolder, TurnOffer
from bench.worker.supervisor import ForkedTrial, Options, supervise

if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m bench.worker")
    parser.add_argument("folder", type=Path, help="holds spec.json; gets journal.jsonl and log.txt")
    parser.add_argument(
        "--lifeline", action="store_true", help="stop the trial when standard input closes"
    )
    parser.add_argument("--until", type=Path, help="stop the trial when this file appears")
    parser.add_argument("--cores", type=int, nargs="+", help="keep the trial to these")
    parser.add_argument("--among", type=int, default=1, help="the trials that share the price")
    parser.add_argument("--wait", action="store_true", help=argparse.SUPPRESS)
    parser.add_argument("--turns", type=json.loads, default={}, help=argparse.SUPPRESS)
    parser.add_argument("--forked", nargs=4, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.wait and not Channel(sys.stdin.fileno()).receive_one():
        sys.exit(0)
    if arguments.cores:
        os.sched_setaffinity(0, arguments.cores)
    forked = ForkedTrial.from_arguments(*arguments.forked) if arguments.forked else None
    turns = TurnOffer(**arguments.turns)
    options = Options(arguments.lifeline, arguments.until, arguments.among, forked, turns)
    try:
        supervise(TrialFolder(arguments.folder.absolute()), options)
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EROFS):
            raise
        os._exit(os.EX_IOERR)  # the log may be on the same disk
    os._exit(0)  # the next trial is waiting, and all has been written
