"""What the commands' parsers share."""

import argparse
import re
from typing import NoReturn

from bench.cli.help import COMMANDS
from bench.core.errors import InputError, choices_hint, nearest_hint

ID_HELP = "a run ID, the start of one, or `latest`"


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        hint = ""
        if unknown := re.match(r"unrecognized arguments: (-[^=\s]+)", message):
            message = f"there is no option {unknown[1]}"
            hint = self._nearest_option(unknown[1])
        elif choice := re.search(r"invalid choice: '(.*?)'.* \(choose from (.*)\)", message):
            hint = nearest_hint(choice[1], choice[2].replace("'", "").split(", "))
        raise InputError(f"{message[0].upper()}{message[1:]}. {hint}See `{self.prog} --help`.")

    def _nearest_option(self, given: str) -> str:
        from bench.sweep.plan.schema import known_keys

        if (key := given.lstrip("-").replace("-", "_")) in known_keys():
            return f"Did you mean {key}={'true' if key == 'dry_run' else 'VALUE'}? "
        return nearest_hint(given, (o for action in self._actions for o in action.option_strings))


def command_parser(name: str, id_default: str | None = None) -> Parser:
    """`id_default` says what a missing ID means; None is for a command that takes no ID."""
    parser = Parser(f"bench {name}", description=COMMANDS[name], allow_abbrev=False)
    if id_default:
        meaning = f"{ID_HELP} (default: {id_default})"
        default = "latest" if id_default == "latest" else None
        parser.add_argument("id", nargs="?", default=default, metavar="ID", help=meaning)
        add_store(parser)
    parser.add_argument("--json", action="store_true", help="write JSON to standard output")
    return parser


def add_store(parser: argparse.ArgumentParser) -> None:
    meaning = "where to look for an ID that is not here (default: MLFLOW_TRACKING_URI)"
    parser.add_argument("--tracking-uri", metavar="URI", help=meaning)


def add_details(parser: argparse.ArgumentParser) -> None:
    meaning = "also show each round with its run ID, every limit, and every warning's message"
    parser.add_argument("--details", action="store_true", help=meaning)


def parser_with_examples(name: str, examples: str) -> Parser:
    """For a command that takes a sweep's overrides."""
    parser = command_parser(name)
    parser.epilog, parser.formatter_class = examples, argparse.RawDescriptionHelpFormatter
    meaning = "a folder with options and experiments of your own"
    parser.add_argument(
        "-cd", "--config-dir", action="append", default=[], metavar="FOLDER", help=meaning
    )
    return parser


def add_overrides(parser: argparse.ArgumentParser) -> None:
    meaning = "overrides, as for a sweep"
    parser.add_argument("overrides", nargs="*", type=_override, metavar="KEY=VALUE", help=meaning)


def study_parser(name: str, examples: str) -> Parser:
    parser = parser_with_examples(name, examples)
    add_overrides(parser)
    add_details(parser)
    return parser


def _override(word: str) -> str:
    if re.fullmatch(r"[\d.,]+", word):
        raise InputError(f"{word} has no key. Settings are written KEY=VALUE, as in batch_size=8.")
    if "=" not in word and not word.startswith("~"):
        hint = choices_hint(word, COMMANDS)
        raise InputError(f"{word!r} is neither KEY=VALUE nor a command in first place. {hint}")
    return word
