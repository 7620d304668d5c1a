"""What people write without bench: a Hydra sweep that runs each trial in a fresh process.

usage: peer_sweep.py -m +width=1,2 +store=URI
"""

import subprocess
import sys

TRIAL = """
import sys, time
import mlflow, torch, torchvision

began, width = time.perf_counter(), int(sys.argv[2])
model = torch.nn.Linear(4, width)
optimizer = torch.optim.SGD(model.parameters(), 0.01)
model(torch.zeros(32, 4)).sum().backward()
optimizer.step()
seconds = time.perf_counter() - began
mlflow.set_tracking_uri(sys.argv[1])
with mlflow.start_run():
    mlflow.log_params({"width": width})
    mlflow.log_metrics({"samples_per_sec": 32 / seconds})
print(seconds)
"""


def trial(config):
    subprocess.run([sys.executable, "-c", TRIAL, config.store, str(config.width)], check=True)


if __name__ == "__main__":
    import hydra

    hydra.main(version_base="1.3")(trial)()
