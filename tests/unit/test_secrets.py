"""Which values are credentials, and what hiding them leaves as it was."""

import ast
import json
import random
import string
from urllib.parse import quote

import pytest
import yaml

from bench.analysis.between import _pairs
from bench.analysis.environments import of_config
from bench.analysis.sweep import reduce_sweep
from bench.analysis.trial import TrialResult
from bench.core.config import TrialConfig
from bench.core.errors import InputError
from bench.core.events import End, Environment, SourceCode
from bench.core.journal import JournalReader, JournalWriter, altered_files
from bench.core.secrets import Hider, secrets_in
from bench.core.spec import Design, TrialSpec
from bench.sweep.plan.hiding import hidden_override, shared_params
from bench.sweep.plan.input.overrides import literal
from bench.sweep.plan.schema import SETTINGS
from bench.sweep.store.create import specs_of
from support import QUICK, planned

SECRET_NAMES = [
    *("password", "passwd", "pwd", "passphrase", "secret", "credentials", "authorization"),
    *("access token", "refresh token", "hf token", "api key", "api keys", "account key"),
    *("private key", "aws secret access key", "client secret", "db password", "db pass"),
]
PLAIN = {
    "tokenizer": "bert-base-uncased",
    "tokenizerName": "gpt2",
    "max_tokens": 2048,
    "maxTokens": "4096",
    "tokens_per_batch": 100_000_000,
    "num_key_value_heads": 8,
    "eos_token": "<|endoftext|>",
    "pad_token_id": 0,
    "special_tokens": ["[CLS]", "endofprompt"],
    "label_key": "image/class/label",
    "keys": ["jpg", "cls"],
    "keypoints": "coco",
    "author": "ada",
    "passes": 2,
    "forward_pass": "fused",
    "use_auth_token": True,
    "password_file": "~/.pgpass",
    "url": "https://a.example/b?tokenizer=bpe&max_tokens=5",
}
# No other text here holds these letters, so one that is left shows a leak.
RARE = "QJ"
SEEDS = range(150)


def name_from(rng):
    words = [*rng.choice([[], [], ["my"], ["s3", "reader"]]), *rng.choice(SECRET_NAMES).split()]
    camel = words[0] + "".join(word.title() for word in words[1:])
    return rng.choice(["_".join(words), "-".join(words), "_".join(words).upper(), camel])


def value_from(rng, signs=string.punctuation + " é"):
    length = rng.choice([0, 1, 2, 5, 10, 40])
    middle = rng.choices(signs + string.ascii_lowercase + string.digits, k=length)
    return rng.choice(RARE) + "".join(middle) + rng.choice(RARE) * bool(length)


def options_from(rng):
    """One name of a credential at any depth, over a value, a list or a mapping."""
    first, second = value_from(rng), value_from(rng)
    node = {name_from(rng): rng.choice([first, [first, second], {"a": first, "b": [second]}])}
    for _ in range(rng.randrange(4)):
        node = {"inner": rng.choice([node, [node]])}
    return node


def leaks(content):
    return set(RARE) & set(str(content))


def config_with(**options):
    config = TrialConfig()
    config.loader.options = options
    return config


def test_a_credential_is_hidden_in_settings_at_any_depth_and_its_neighbours_are_not():
    for seed in SEEDS:
        config = config_with(**options_from(random.Random(seed)), **PLAIN)
        params = config.params()
        assert not leaks(params), seed
        assert {key: params[f"loader.options.{key}"] for key in PLAIN} == PLAIN, seed


def test_a_credential_is_hidden_however_the_options_are_printed():
    for seed in SEEDS:
        options = options_from(random.Random(seed))
        hider = config_with(**options).hider()
        for text in (repr(options), json.dumps(options), json.dumps(options, indent=2)):
            assert not leaks(hider.log(text)), seed
            assert not leaks(hider.data(text)), seed


def test_a_credential_is_hidden_in_a_swept_override():
    for seed in SEEDS[:60]:
        rng = random.Random(seed)
        key = f"+loader.options.{name_from(rng)}"
        first, second = literal(value_from(rng)), literal(value_from(rng))
        assert hidden_override(f"{key}={first},{second}", Hider()) == f"{key}=***,***", seed
        assert hidden_override(f"{key}={{a:[{first}]}}", Hider()) == f"{key}={{a:[***]}}", seed


@pytest.mark.parametrize(
    ("form", "signs"),
    [
        ("host=db password={} dbname=images", "!@#$%^*()-+/:?~,;&="),
        ("host=db password='{}' dbname=images", ' !@#;&="'),
        ("Server=db;Pwd={};Database=images", " !@#$%^&*()=,"),
        ("AccountName=a;AccountKey={}==;EndpointSuffix=b", "+/"),
        ("postgresql://{}@db/images", "!$*+-_~:@"),
        ("https://a.example/b?part=1&accessToken={}&page=2", "%-_."),
        ('{{"user": "ada", "apiKey": "{}"}}', " !@#;&=',}"),
        ("Authorization: {}", " =+/"),
        ("mysql --user ada --password {} --max-tokens 5", "!@#$%^*+/:"),
    ],
)
def test_a_credential_is_hidden_within_a_connection_string(form, signs):
    for seed in SEEDS:
        secret = value_from(random.Random(seed), signs).replace("=", "=+")
        config = config_with(source=form.format(secret))
        shown = config.params()["loader.options.source"]
        assert shown == form.replace("{}==", "{}").format("***"), seed
        assert not leaks(config.hider().log(f"cannot reach {form.format(secret)}")), seed


def test_no_name_of_the_field_is_taken_for_a_credential():
    assert secrets_in(PLAIN) == []
    printed = f"{PLAIN}\n{yaml.safe_dump(PLAIN)}\ntoken=the loss=2.5 tokens=512 key=image"
    assert Hider().log(printed) == printed


def test_a_long_credential_is_hidden_wherever_it_appears():
    secret = "k3J+x/9Lq'w2"
    hider = Hider([secret])
    for spelling in (secret, quote(secret, safe="")):
        assert hider.log(f"login with {spelling} failed") == "login with *** failed"
        assert hider.content(f"a{spelling}b", "label") == "a***b"
    assert hider.data(f"\0{secret}\0") == f"\0{'*' * len(secret)}\0"


SOURCE = """
import postgres
from db import postgres as driver

KIND = "postgres"  # postgres only
MAX_TOKENS, pad_token = 512, "<pad>"


def connect(password=None, token="the"):
    return driver.open(f"postgres://{postgres.user}:{password}@db/postgres", password=password)
"""


@pytest.mark.parametrize("word", ["postgres", "train", "fp32", "32", "pytorch-cpu", "finished"])
def test_a_credential_that_is_a_word_changes_nothing_else(word, monkeypatch, tmp_path):
    monkeypatch.setenv("PGPASSWORD", word)
    others = {"driver": word, "root": f"/data/{word}/a", "dsn": f"{word}://db/{word}"}
    config = config_with(password=word, **others)
    assert config.params() == config_with(**others).params() | {"loader.options.password": "***"}
    assert config.params()["loader.options.driver"] == word
    printed = f"driver {word}, password={word}"
    assert config.hider().log(printed) == f"driver {word}, password=***"

    design = Design(None, 0.03, "random")
    spec = TrialSpec("k", 0, 0, f"a={word}", 0, {"a": word}, design, config, "", "", [word])
    events = [
        Environment({"packages": {word: "1.32", "google-auth": "2.1"}, "host": word}),
        SourceCode({"a.py": SOURCE}, f"/{word}", ["."], []),
        End("finished", digest="32"),
    ]
    with JournalWriter(tmp_path / "journal", spec) as journal:
        for event in events:
            journal.write(event)
    header, *read = JournalReader(tmp_path / "journal").events()
    assert read == events
    assert (header.spec["cell"], header.spec["axes"]) == (spec.cell, spec.axes)


@pytest.mark.parametrize(
    ("secret", "in_log", "in_file"),
    [("swordfish", "***", "swordfish"), ("123", "***", "123"), ("a!b", "***", "***")],
)
def test_a_short_credential_is_hidden_as_a_whole_word(secret, in_log, in_file):
    config = config_with(hook=secret)
    config.hide = ["loader.options.hook"]
    text = '{0} 0.123 swordfishes {{"hook": "{1}"}}'.format
    assert config.hider().log(text(secret, secret)) == text(in_log, "***")
    assert config.hider().data(text(secret, secret)) == text(in_file, "***")


@pytest.mark.parametrize("piece", ["password=[", "pwd={'a':(", "a''", "password='", "a://"])
def test_a_log_full_of_unclosed_values_is_cleaned(piece):
    cleaned = Hider(["pwd"]).log(f"secret=['{piece * 20_000}\nsecret=Q")
    assert cleaned.endswith("\nsecret=***")


def test_a_region_among_credentials_is_no_secret_elsewhere():
    config = config_with(credentials={"region": "us-east-1"}, bucket="s3://images-us-east-1")
    params = config.params()
    assert params["loader.options.credentials.region"] == "***"
    assert params["loader.options.bucket"] == "s3://images-us-east-1"


def test_source_loses_its_credentials_and_stays_python():
    forms = ["{} = {!r}", "connect({}={!r})", "a = {{'{}': [{!r}]}}", "os.getenv('{}', {!r})"]
    for seed in SEEDS:
        rng = random.Random(seed)
        line = rng.choice(forms).format(name_from(rng).replace("-", "_"), value_from(rng))
        hidden = Hider().source(f"{SOURCE}é = 1; {line}\n")
        assert hidden.startswith(SOURCE) and not leaks(hidden), seed
        ast.parse(hidden)


def test_a_journal_lists_the_files_that_hiding_altered(tmp_path):
    files = {"a.py": "DSN = 'host=db password=x'", "b.py": "print('*** done ***')", "c.py": ""}
    spec = TrialSpec("k", 0, 0, "", 0, {}, Design(None, 0.03, "random"), TrialConfig(), "", "")
    with JournalWriter(tmp_path / "journal", spec) as journal:
        journal.write(SourceCode(files))
    source = list(JournalReader(tmp_path / "journal").events())[-1]
    assert source.files == files | {"a.py": "DSN = 'host=db password=***'"}
    assert altered_files(source.content()) == ["a.py"]
    assert altered_files({"files": source.files}) == ["a.py", "b.py"]


def test_no_setting_of_benchs_own_is_taken_for_a_credential():
    assert secrets_in(dict.fromkeys(SETTINGS, "image/encoded")) == []


def test_an_option_that_takes_a_short_credential_from_the_environment_is_hidden(monkeypatch):
    monkeypatch.setenv("PGPASSWORD", "postgres")
    given = {"x": "${oc.env:PGPASSWORD}", "driver": "postgres", "here": "${oc.env:PWD,/no}/a/b"}
    plan = planned(*QUICK, *(f"+loader.options.{key}={text}" for key, text in given.items()))
    params = plan.cells[0].config.params()
    assert (params["loader.options.x"], params["loader.options.driver"]) == ("***", "postgres")
    assert params["loader.options.here"].endswith("/a/b")


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["hide=[loader.options.hok]", "+loader.options.hook=a"], "hide names loader.options.hok"),
        (["hide=[batch_size]"], "hide names batch_size"),
        (["+loader.options.pwd=***"], "Give the true value"),
        (["+loader.options.api_keys=[a,b"], r"override of \+loader.options.api_keys\. Write"),
    ],
)
def test_a_mistake_that_would_show_a_credential_or_lose_it_is_refused(words, said):
    with pytest.raises(InputError, match=said):
        planned(*QUICK, *words)


def test_a_dry_run_does_not_call_two_credentials_the_same():
    shared = shared_params([config_with(pwd="a", secret="c"), config_with(pwd="b", secret="c")])
    assert "loader.options.pwd" not in shared and shared["loader.options.secret"] == "***"


def sweep_over(values, key="loader.options.pwd"):
    plan = planned(*QUICK, f"+{key}={values}", "sweep.rounds=1", "sweep.order=interleave")
    specs = [spec.public() for spec in specs_of(plan, "k", [0, 0])]
    return reduce_sweep([TrialResult(spec, spec.config.params(), "failed") for spec in specs])


def pairs_of(first, second):
    return [(a.spec.cell_index, b.spec.cell_index) for a, b in _pairs(first, second)]


def test_two_sweeps_are_matched_by_their_credentials_only_where_those_are_known(
    monkeypatch, tmp_path
):
    here, hosts = sweep_over("a,b"), sweep_over("db://u:a@one,db://u:a@two", "loader.options.url")
    assert pairs_of(here, sweep_over("b,a")) == [(0, 1), (1, 0)]
    rotated = sweep_over("db://u:b@one,db://u:b@two", "loader.options.url")
    assert pairs_of(hosts, rotated) == [(0, 0), (1, 1)]
    [change] = of_config(hosts.trials[0], rotated.trials[0])
    assert change.own == "db://***@one (another value)"

    # Another machine's fingerprints of the same values are others, so guesses cannot be tested.
    monkeypatch.setenv("BENCH_CACHE", str(tmp_path))
    assert pairs_of(here, sweep_over("a,b")) == []
