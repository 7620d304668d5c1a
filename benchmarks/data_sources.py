"""`+experiment=data-source` against SeaweedFS, with 20 ms added to each request.

Further arguments are passed on as overrides.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from s3_server import BUCKET, ENVIRONMENT, proxy, seaweedfs

DELAY = 0.020


def main():
    os.environ.update(ENVIRONMENT)
    with (
        tempfile.TemporaryDirectory() as folder,
        seaweedfs(Path(folder)) as direct,
        proxy(direct, DELAY) as endpoint,
    ):
        source = [f"data_source.uri=s3://{BUCKET}/data", f"data_source.endpoint={endpoint}"]
        command = [sys.executable, "-m", "bench", "+experiment=data-source", *source, *sys.argv[1:]]
        environment = os.environ | {"BENCH_OUTPUTS": f"{folder}/outputs", "MLFLOW_TRACKING_URI": ""}
        return subprocess.run(command, env=environment, check=False).returncode


if __name__ == "__main__":
    sys.exit(main())
