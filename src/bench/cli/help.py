"""The commands, and the text of --help."""

import textwrap

from bench.core.formats import FORMATS
from bench.sweep.plan.folders import builtin_options

COMMANDS = {
    "check": "tell whether loaders do the same work",
    "diagnose": "find the bottleneck: storage, preprocessing, transfer or compute",
    "tune": "search for the fastest loader settings, and confirm the gain",
    "show": "print the result of a sweep or trial",
    "list": "list the sweeps in this folder, each with its answer",
    "report": "write a sweep as one HTML file, or as Markdown, CSV or JSON",
    "compare": "compare two sweeps cell by cell, and gate on a regression",
    "bisect": "find the first slow commit between two",
    "history": "show each benchmark across commits, and mark its steps",
    "resume": "run the trials that an interrupted sweep has left, or add rounds",
    "rerun": "run a sweep or trial again from its stored config",
    "export": "write a sweep to a file, for someone with no shared server",
    "import": "add an exported sweep to those in this folder",
    "stop": "end a sweep's trials and jobs, wherever they run",
    "sync": "upload sweeps that MLflow does not have in full",
    "ui": "print or open links to runs in MLflow, and serve its UI if need be",
    "doctor": "say what can run here, and how to get the rest",
    "data": "prepare, inspect or upload a dataset",
    "cache": "list what the cache holds, or remove what is no longer needed",
    "bencher": "run or convert a SageMaker Bencher experiment file",
}
_GROUPS = {
    "model": "resnet18",
    "loader": "pytorch-cpu",
    "device": "auto",
    "dataset": "sample",
    "data_source": "local",
    "determinism": "seeded",
    "optimizer": "sgd",
    "schedule": "constant",
    "framework": "pytorch",
    "experiment": None,
    "hydra/launcher": "local",
}
_HELP = """\
bench finds which loader, model, device or setting trains fastest, and how sure that is.

usage: python -m bench [-m] KEY=VALUE[,VALUE...] ...    run a sweep
       python -m bench [KEY=VALUE...] -- SCRIPT...      measure your own script, with no edit
       python -m bench COMMAND [ID] [--json]

examples:
  python -m bench -- python train.py --data ~/images
  python -m bench loader.workers=2,8 args.bs=32,64 -- python train.py --batch-size {{bs}}
  python -m bench diagnose -- python train.py
  python -m bench code.rev=main,HEAD sweep.fail_if_slower=5% -- python train.py
  python -m bench -m loader=pytorch-cpu,dali-gpu model=resnet18,resnet50
  python -m bench -m loader=pytorch-cpu,dali-cpu device=emulated device.step_ms=20
  python -m bench -m loader.workers=2,4,8 task=load dataset=folder dataset.path=~/images
  python -m bench -m dataset.format=files,tfrecord data_source=throttled device=emulated
  python -m bench diagnose dataset=folder dataset.path=~/images
  python -m bench +experiment=augmentation
  python -m bench -m data_source=file,fastfile hydra/launcher=sagemaker sagemaker.role=ROLE

commands (an ID is a run ID, the start of one, or `latest`):
{commands}

groups (the default first):
{groups}

common keys:
  task=train|infer|load  batch_size=32  image_size=224  aug_load=0  seed=1
  precision=fp32|bf16|fp16  channels_last=true  compile=false  cuda_graphs=false
  loader.workers=N  loader.prefetch=2  model.factory=FILE.py:FUNC  loader.factory=FILE.py:FUNC
  dataset.format={formats}
  transform.factory=FILE.py:FUNC  step.factory=FILE.py:FUNC  accumulate=1  optimizer.clip_norm=X
  text.batching=pad|pad-max|bucket|pack  text.tokenizer=NAME  text.max_length=512
  data_source.uri=s3://BUCKET/PREFIX  data_source.cache=cold|warm  dataset.copies=1
  measure.seconds=5  measure.steps=N  measure.epochs=N  timeout=300  profile=true
  sweep.rounds=3  sweep.budget=5m  sweep.compare=KEY  sweep.name=TEXT  label=TEXT
  sweep.parallelism=1  cost.usd_per_hour=X  sagemaker.instance_type=T  sagemaker.max_cost_usd=X
  eval.every_epochs=1  eval.target=X  checkpoint.enabled=true  weights.path=FILE
  forward.factory=FILE.py:FUNC  hooks.factories=[FILE.py:CLASS,...]  device.count=N
  env.python=PATH  env.requirements=[PACKAGE,...]
  code.rev=COMMIT|worktree  sweep.metric=throughput|memory  sweep.fail_if_slower=5%
  tracking.uri=URI  tracking.experiment=bench  dry_run=true

options:
  --json               write the result as JSON, and nothing else, to standard output
  --details            also show each round with its run ID, every limit and every warning
  --config-dir FOLDER  add your own options and experiments
  --cfg job            print every key with its value, and run nothing
  -sc install=bash     print the script for tab completion: eval "$(bench -sc install=bash)"
  --version
"""


def help_text() -> str:
    groups = {
        group: " ".join(sorted(builtin_options(group), key=lambda name: name != default))
        for group, default in _GROUPS.items()
    }
    groups["experiment"] = f"none; add one with +experiment=NAME: {groups['experiment']}"
    groups["hydra/launcher"] += "; with their plugins, Hydra's submitit_slurm and ray"
    return _HELP.format(commands=_columns(COMMANDS), groups=_columns(groups), formats=_formats())


def _formats() -> str:
    """Text is not converted, so its formats are not chosen."""
    return "|".join(name for name in FORMATS if not FORMATS[name].is_text)


def _columns(rows: dict[str, str]) -> str:
    return "\n".join(
        textwrap.fill(
            text,
            96,
            initial_indent=f"  {name:16}",
            subsequent_indent=" " * 18,
            break_on_hyphens=False,
        )
        for name, text in rows.items()
    )
