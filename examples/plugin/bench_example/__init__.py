"""The declarations. Every bench command imports this module, so it imports no library."""

from dataclasses import dataclass

from bench.plugins import Format, Loader, Scenario, setting


@dataclass(frozen=True)
class EchoKeys:
    # How many times each batch is delivered.
    echoes: int = setting(2, at_least=1, at_most=100)
    resample: str = setting("bilinear", choices=("nearest", "bilinear"))


ECHO = Loader(
    entry="bench_example.loader:batches",
    keys=EchoKeys,
    unchecked="it repeats its batches by design, and neither shuffles nor augments",
    packages=["PIL"],
    install="pip install pillow",
)
FRAMED = Format(entry="bench_example.framed:Framed", suffix=".framed")
STATISTICS = Scenario(entry="bench_example.scenario:run")
