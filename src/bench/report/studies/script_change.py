"""The line of a script that has to change for it to run as a tuning's winner did."""

import ast
from dataclasses import dataclass

from bench.analysis.trial import TrialResult
from bench.core.script import LOADER_ARGUMENTS, short_line

# Hugging Face's Trainer takes them in its TrainingArguments.
_OF_TRAINER = "dataloader_"


@dataclass(frozen=True)
class Change:
    # As train.py:12.
    line: str | None
    # The DataLoader's arguments to set, under the names that the script would give them.
    arguments: dict[str, object]
    # The call as it is and as it should be, where the script makes its DataLoader itself.
    before: str | None
    after: str | None
    sentence: str


def change_for(winner: TrialResult) -> Change | None:
    """None if the winner has the script's own DataLoader arguments."""
    script, params = winner.script, winner.spec.config.params()
    arguments = {name: params[key] for key, name in LOADER_ARGUMENTS.items() if key in params}
    if script is None or not arguments:
        return None
    line = short_line(script.loader_line, winner.spec.workdir) if script.loader_line else None
    place = f"at {line}" if line else "in the script"
    if script.loader_library == "transformers":
        arguments = {_OF_TRAINER + name: value for name, value in arguments.items()}
    listed = ", ".join(f"{name}={value}" for name, value in arguments.items())
    after = script.loader_call and _with_arguments(script.loader_call, arguments)
    if script.loader_library == "transformers":
        sentence = f"Give {listed} to the TrainingArguments of the Trainer that runs {place}."
    elif script.loader_library:
        sentence = f"Give {listed} to the DataLoader that {script.loader_library} makes {place}."
    else:
        sentence = f"Give {listed} to the DataLoader {place}."
    return Change(line, arguments, script.loader_call, after or None, sentence)


def _with_arguments(call: str, arguments: dict[str, object]) -> str | None:
    """None if the call may pass one of them in a way that cannot be seen."""
    try:
        node = ast.parse(call, mode="eval").body
    except SyntaxError:  # a credential was hidden in it
        return None
    if not isinstance(node, ast.Call) or len(node.args) > 5:
        return None
    named = {keyword.arg: keyword for keyword in node.keywords}
    if None in named or any(isinstance(argument, ast.Starred) for argument in node.args):
        return None
    for name, value in arguments.items():
        if name not in named:
            node.keywords.append(named.setdefault(name, ast.keyword(name, ast.Constant(None))))
        named[name].value = ast.parse(repr(value), mode="eval").body
    return ast.unparse(node)
