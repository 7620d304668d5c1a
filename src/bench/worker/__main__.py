import argparse
from pathlib import Path

from bench.contract.spec import TrialFolder
from bench.worker.supervisor import supervise

if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m bench.worker")
    parser.add_argument("folder", type=Path, help="holds spec.json; gets journal.jsonl and log.txt")
    parser.add_argument(
        "--lifeline", action="store_true", help="stop the trial when standard input closes"
    )
    arguments = parser.parse_args()
    supervise(TrialFolder(arguments.folder.absolute()), arguments.lifeline)
