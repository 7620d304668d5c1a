from collections import Counter

import pytest
from hydra.types import RunMode

from bench.core.errors import InputError
from bench.sweep.plan.cell import as_composed
from bench.sweep.plan.folders import builtin_options
from bench.sweep.plan.hydra_app import CONFIG_NAME, Composer, create_hydra
from support import PARTS, planned


def labels(plan):
    return [cell.label for cell in plan.cells]


@pytest.fixture
def conf(tmp_path):
    def write(name, text):
        path = tmp_path / "conf" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        return [str(tmp_path / "conf")]

    return write


def test_a_grid_is_compared_along_its_first_key():
    plan = planned("loader=pytorch-cpu,dali-gpu", "batch_size=8", "model=resnet18,resnet50")
    assert labels(plan) == [
        "loader=pytorch-cpu model=resnet18",
        "loader=pytorch-cpu model=resnet50",
        "loader=dali-gpu model=resnet18",
        "loader=dali-gpu model=resnet50",
    ]
    assert plan.design.compare == "loader"
    assert {cell.config.batch_size for cell in plan.cells} == {8}


@pytest.mark.parametrize(
    ("override", "values"),
    [
        ("seed=range(1,4)", ["1", "2", "3"]),
        ("seed=choice(5,4)", ["5", "4"]),
        ("seed=sort(3,1,2)", ["1", "2", "3"]),
        ("loader=glob(dali-*)", ["dali-cpu", "dali-gpu"]),
    ],
)
def test_hydras_sweep_syntax(override, values):
    assert [cell.label.partition("=")[2] for cell in planned(override).cells] == values


def test_every_round_runs_every_cell_once_in_a_shuffled_order():
    order = planned("seed=1,2,3,4", "sweep.rounds=5", "sweep.seed=0").order
    rounds = [order[start : start + 4] for start in range(0, 20, 4)]
    for number, trials in enumerate(rounds):
        assert Counter(trials) == Counter((cell, number) for cell in range(4))
    assert len({tuple(cell for cell, _ in trials) for trials in rounds}) > 1
    assert planned("seed=1,2,3,4", "sweep.rounds=5", "sweep.seed=0").order == order


def test_the_other_orders():
    common = ("seed=1,2", "sweep.rounds=2")
    assert planned(*common, "sweep.order=interleave").order == [(0, 0), (1, 0), (0, 1), (1, 1)]
    assert planned(*common, "sweep.order=sequential").order == [(0, 0), (0, 1), (1, 0), (1, 1)]


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ("loader=dali-cup", ["loader=dali-cup", "Did you mean dali-cpu", "pytorch-gpu"]),
        ("loader=cached,dali-cup", ["loader=dali-cup", "pytorch-gpu"]),
        ("+experiment=augment", ["experiment=augment", "augmentation"]),
        ("batchsize=3", ["no key batchsize", "Did you mean batch_size"]),
        ("+batchsize=3", ["no key batchsize"]),
        ("+loader.worker=3", ["no key loader.worker", "loader.workers"]),
        ("workers=3", ["Did you mean loader.workers"]),
        ("loader.options.x=1", ["+loader.options.x"]),
        ("batch_size=8,2O", ["batch_size must be a whole number", "2O"]),
        ("++batch_size=2O", ["batch_size must be a whole number"]),
        ("+loader.workers=many", ["loader.workers must be a whole number"]),
        ("batch_size=8,0", ["batch_size=0", "at least 1"]),
        ("batch_size=1.5", ["batch_size must be a whole number"]),
        ("batch_size=null", ["batch_size must be a whole number"]),
        ("compile=maybe", ["compile must be true or false"]),
        ("measure.seconds=0", ["measure.seconds", "above 0"]),
        ("measure.seconds=inf", ["measure.seconds", "finite"]),
        ("measure=3", ["measure.seconds"]),
        ("task=trian", ["task=trian", "Did you mean train", "infer, load, train"]),
        ("precision=fp32,fp8", ["precision=fp8", "bf16, fp16, fp32"]),
        ("batch_size=${nope}", ["batch_size", "nope"]),
        ("sweep.order=best", ["sweep.order", "interleave"]),
        ("sweep.rounds=0", ["sweep.rounds"]),
        ("sweep.rounds=1,2", ["sweep.rounds", "one value"]),
        ("seed=1,2 sweep.compare=loader", ["sweep.compare=loader", "seed"]),
        ("seed=1,1", ["twice"]),
        ("seed=interval(0,1)", ["range"]),
        ("seed=range(0,1000000000)", ["20000"]),
        ("seed=range(0,1000) batch_size=range(1,1000)", ["20000"]),
        ("loader=glob(nothing*)", ["no values"]),
        ("seed=range(", ["Cannot read the override"]),
        ("~loader", ["cannot be removed"]),
        ("loader.name=dali-cpu", ["loader=NAME"]),
        ("hydra.sweep.dir=x", ["BENCH_OUTPUTS"]),
        ("device.step_ms=5", ["device.step_ms has no effect", "device=emulated"]),
        ("dataset.path=/tmp", ["dataset=folder"]),
        ("dataset=folder", ["needs dataset.path"]),
        ("dataset=folder dataset.path=/no/such", ["/no/such does not exist"]),
        ("dataset.format=tar", ["dataset.format=tar", "webdataset"]),
        ("dataset.shard_size=5", ["is for shards", "dataset.format=tfrecord"]),
        ("dataset=synthetic dataset.shape=[8,8]", ["CHANNELS,HEIGHT,WIDTH"]),
        ("dataset=cifar10 dataset.archive=/no/such", ["/no/such does not exist"]),
        ("dataset=folder dataset.path=s3://b/p", ["data_source=file"]),
        ("data_source=file", ["data_source.uri=s3://", "throttled"]),
        ("data_source=pipe data_source.uri=bucket", ["not an S3 address"]),
        ("data_source=fsx data_source.path=/no/such", ["Mount"]),
        (
            "dataset=folder dataset.path=s3://b/p data_source=file data_source.uri=s3://b/p/up",
            ["within dataset.path"],
        ),
        ("data_source.latency_ms=5", ["data_source=throttled"]),
        ("loader.cache=memory", ["loader=tf-data"]),
        ("dataset.count=2", ["dataset.classes"]),
        ("model=small-cnn image_size=8", ["image_size=8", "16"]),
        ("model=torchvision model.arch=vgg12", ["model.arch", "vgg11", "resnext50_32x4d"]),
        ("model=custom", ["needs model.factory"]),
        ("loader=custom loader.factory=nope.py:f", ["loader.factory", "no file"]),
        ("loader=custom loader.factory=no.such:f", ["no importable module"]),
        ("loader=custom loader.factory=file.py", ["names no function"]),
        (f"loader=custom loader.factory={PARTS}:Loadr", ["Did you mean Loader"]),
    ],
)
def test_bad_input_names_the_key_and_the_remedy(overrides, expected):
    with pytest.raises(InputError) as raised:
        planned(*overrides.split())
    for text in expected:
        assert text in str(raised.value)


def test_a_key_reaches_only_the_options_that_read_it():
    resnet, vgg = planned("model=resnet18,torchvision", "model.arch=vgg11").cells
    assert "model.arch" not in resnet.config.params()
    assert vgg.config.params()["model.arch"] == "vgg11"
    assert labels(planned("device=cpu,emulated", "device.step_ms=10,20")) == [
        "device=cpu",
        "device=emulated device.step_ms=10",
        "device=emulated device.step_ms=20",
    ]


def test_keys_without_effect_are_pointed_out():
    assert "no model is built" in planned("device=emulated", "model=resnet18,resnet50").notes[0]
    assert "no effect with device=cpu" in planned("device=cpu", "device.step_ms=3").notes[0]
    assert planned("model=resnet18,resnet50").notes == []


def test_explicit_cells_cross_with_the_command_line(conf):
    folders = conf(
        "experiment/mine.yaml",
        """# @package _global_
sweep:
  cells:
    - {loader: pytorch-cpu, loader.workers: 1}
    - loader=dali-cpu loader.workers=3
    - [loader=cached]
""",
    )
    plan = planned("+experiment=mine", "aug_load=0,2", config_dirs=folders)
    assert labels(plan)[::2] == [
        "aug_load=0 loader=pytorch-cpu loader.workers=1",
        "aug_load=0 loader=dali-cpu loader.workers=3",
        "aug_load=0 loader=cached loader.workers=null",
    ]
    pinned = planned("+experiment=mine", "loader.workers=7", config_dirs=folders)
    assert [cell.config.loader.workers for cell in pinned.cells] == [7, 7, 7]


def test_explicit_cells_on_the_command_line():
    plan = planned("sweep.cells=[{loader:cached,batch_size:4},{loader:dali-cpu,batch_size:8}]")
    assert labels(plan) == ["loader=cached batch_size=4", "loader=dali-cpu batch_size=8"]


def test_the_augmentation_experiment():
    plan = planned("+experiment=augmentation")
    configs = [cell.config for cell in plan.cells]
    assert {(c.model.name, c.batch_size, c.aug_load) for c in configs} == {("resnet18", 32, 12)}
    assert configs[0].loader.name == "pytorch-cpu"
    assert {"dali-gpu", "pytorch-gpu"} < {config.loader.name for config in configs}
    narrowed = planned("+experiment=augmentation", "loader=dali-cpu", "aug_load=0,3")
    assert (labels(narrowed), narrowed.design.compare) == (["aug_load=0", "aug_load=3"], "aug_load")


def test_the_data_source_experiment():
    plan = planned("+experiment=data-source", "data_source.uri=s3://bucket")
    configs = [cell.config for cell in plan.cells]
    assert len({(c.dataset.format, c.dataset.copies, c.data_source.name) for c in configs}) == 16
    assert plan.design.compare == "data_source"
    assert {c.data_source.cache for c in configs if c.data_source.name == "file"} == {"cold"}


def test_small_images_bring_their_size_and_recipe():
    configs = [cell.config for cell in planned("dataset=sample,cifar10,fashion-mnist").cells]
    assert [(c.image_size, c.dataset.recipe, c.dataset.channels) for c in configs] == [
        (224, "imagenet", 3),
        (32, "cifar10", 3),
        (28, "fashion-mnist", 1),
    ]


def test_a_users_option_is_typed_and_needs_only_its_own_keys(conf):
    folders = conf("model/mine.yaml", f"factory: {PARTS}:model\noptions: {{outputs: 7}}\n")
    params = planned("model=mine", config_dirs=folders).cells[0].config.params()
    assert (params["model"], params["model.options.outputs"]) == ("mine", 7)
    conf("loader/slow.yaml", "defaults: [dali-cpu, _self_]\nworkers: lots\n")
    with pytest.raises(InputError, match=r"loader/slow\.yaml, line 2: loader\.workers must be"):
        planned("loader=slow", config_dirs=folders)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("experiment/x.yaml", "# @package _global_\nbatchsize: 1\n", "Did you mean batch_size"),
        ("experiment/x.yaml", "a: [1\n", "x.yaml, line 1 or 2"),
        ("experiment/x.yaml", "# @package _global_\nsweep: {cells: [3]}\n", "not a cell"),
        ("loader/cached.yaml", "workers: 1\n", "built-in option"),
    ],
)
def test_bad_config_files(conf, name, text, message):
    with pytest.raises(InputError, match=message):
        planned("+experiment=x", config_dirs=conf(name, text))


@pytest.mark.parametrize("group", ["loader", "device", "determinism", "optimizer"])
def test_every_builtin_option_composes(group):
    names = [name for name in builtin_options(group) if name not in ("custom", "script")]
    plan = planned(f"{group}={','.join(names)}")
    assert [cell.config.params()[group] for cell in plan.cells] == names


@pytest.mark.parametrize(
    "overrides",
    [
        ["batch_size=8", "seed=3"],
        ["batch_size=8", "loader=tf-data", "loader.cache=disk", "+loader.options.x=[1]"],
        ["loader.workers=8", "batch_size=8", "loader={workers:2}"],
        ["seed=3", "batch_size=8", "label=${hydra.overrides.task.0}"],
    ],
)
def test_a_cell_is_composed_as_hydra_would(overrides):
    hydra = create_hydra()
    master = hydra.compose_config(CONFIG_NAME, ["batch_size=8"], RunMode.MULTIRUN)
    own = Composer(master, hydra.config_loader).compose(overrides)
    assert as_composed(own) == as_composed(hydra.config_loader.load_sweep_config(master, overrides))


def test_a_field_of_an_option_can_be_changed_on_the_command_line():
    words = ["loader.impl.readers=3", "model.impl.entries.pytorch=mine:build"]
    config = planned(*words).cells[0].config
    assert (config.loader.option.readers, config.loader.option.evaluates) == (3, True)
    assert config.entry(config.model) == "mine:build" and "mxnet" in config.model.option.entries


@pytest.mark.parametrize(
    ("word", "message"),
    [
        ("loader.impl.reader=3", "Did you mean readers"),
        ("loader.impl.packages=numpy", "Give a list"),
        ("loader.impl.option=pytorch", "Did you mean pytorch-[cg]pu"),
        ("+loader.own_keys.cache=disk", "no key loader.own_keys"),
        ("loader.cache=disk", "Add loader=tf-data"),
    ],
)
def test_mistakes_about_an_option_are_named(word, message):
    with pytest.raises(InputError, match=message):
        planned(word)


def test_a_loaders_own_keys_reach_only_that_loader():
    cells = planned("loader=tf-data,pytorch-cpu", "loader.parallel_calls=-1,2").cells
    assert [cell.config.params().get("loader.parallel_calls") for cell in cells] == [-1, 2, None]
