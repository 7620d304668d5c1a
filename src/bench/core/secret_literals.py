"""Finds the credentials that Python source gives to a name, as in `password="..."`."""

import ast
import warnings
from collections.abc import Iterator

from bench.core.secret_names import is_secret


def replace_literals(source: str, replacement: str) -> str:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            tree = ast.parse(source)
    except (SyntaxError, ValueError, RecursionError):
        return source
    found = {
        literal
        for node in ast.walk(tree)
        for name, value in _named(node)
        for literal in _literals(value)
        if literal.value != replacement and is_secret([name], literal.value, in_prose=True)
    }
    if not found:
        return source
    lines = source.encode().splitlines(keepends=True)  # columns count bytes
    for node in sorted(found, key=lambda node: (node.lineno, node.col_offset), reverse=True):
        first, last = node.lineno - 1, (node.end_lineno or node.lineno) - 1
        before, after = lines[first][: node.col_offset], lines[last][node.end_col_offset :]
        lines[first : last + 1] = [before + f'"{replacement}"'.encode() + after]
    return b"".join(lines).decode()


def _named(node: ast.AST) -> Iterator[tuple[str, ast.expr | None]]:
    match node:
        case ast.Assign():
            yield from ((_name_of(target), node.value) for target in node.targets)
        case ast.AnnAssign():
            yield _name_of(node.target), node.value
        case ast.keyword():
            yield node.arg or "", node.value
        case ast.Dict():
            yield from zip(map(_name_of, node.keys), node.values, strict=True)
        case ast.arguments():
            positional = reversed([*node.posonlyargs, *node.args])
            yield from zip((a.arg for a in positional), reversed(node.defaults), strict=False)
            yield from zip((a.arg for a in node.kwonlyargs), node.kw_defaults, strict=True)
        case ast.Call(args=[ast.Constant(value=str(name)), default]):
            if _name_of(node.func) in ("get", "getenv", "setdefault"):
                yield name, default


def _name_of(node: ast.expr | None) -> str:
    match node:
        case ast.Name(id=name) | ast.Attribute(attr=name) | ast.Constant(value=str(name)):
            return name
        case ast.Subscript():
            return _name_of(node.slice)
    return ""


def _literals(node: ast.expr | None) -> Iterator[ast.Constant]:
    """Text only: a number beside such a name is usually a place in a vocabulary or a table."""
    match node:
        case ast.Constant(value=str() | bytes()) if node.value:
            yield node
        case ast.List(elts=items) | ast.Tuple(elts=items) | ast.Dict(values=items):
            for item in items:
                yield from _literals(item)
