"""Which of a dataset's files are for training, and which are held out."""

import collections
import os
import re
import shlex
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from bench.core.errors import InputError
from bench.data.listing import Folder, Listing, Mask
from bench.data.patterns import Pattern

SPLITS = ("train", "val", "test")
_NAMES = {
    **dict.fromkeys(("train", "training", "trainset", "trainval"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "validate", "valset"), "val"),
    **dict.fromkeys(("test", "testing", "testset"), "test"),
}
# These name the validation split only beside one for training, and if nothing else does.
_WEAK_NAMES = ("eval", "evaluation", "dev", "holdout")
# Words that say nothing beside a split's name, as in train_images.
_FILLERS = {"image", "images", "img", "imgs", "photos", "set", "data", "dataset", "split", "files"}
_IMAGES = re.compile(r"(jpeg)?(images?|imgs?)")
_ANNOTATIONS = re.compile(
    r"(.*_)?(masks?|labels?|annotations?|gt|ground_?truths?|trimaps?|depths?)|segmentation.*"
)
_MASK_FILE = re.compile(r"_(mask|seg|segmentation|gt)(_\d+)?\.")
# So few files at some level, such as a README's pictures, say nothing about the layout.
FEW = 2
_DEEPEST = 8


class UnclearLayoutError(InputError):
    """The files can be read in several ways, and the user must choose."""


@dataclass(eq=False)
class Part:
    """The files of one split, and the folders that stand for it."""

    folders: list[Folder]
    mask: Mask

    @property
    def folder(self) -> Folder:
        """The deepest that holds them all."""
        return shared_start(self.folders)


Parts = dict[str, Part]


def shared_start(sequences: Sequence[Sequence[str]]) -> tuple[str, ...]:
    return tuple(os.path.commonprefix(sequences))  # type: ignore[arg-type]  # noqa: RUF071


def words_in(text: str) -> list[str]:
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", text)]


def splits_named_in(text: str) -> list[str]:
    return [_NAMES[word] for word in words_in(text) if word in _NAMES]


def split_called(name: str) -> str | None:
    """Only if that is the whole name."""
    return _NAMES.get(name.lower())


def how_to_name(**paths: str) -> str:
    return shlex.join(f"dataset.splits.{split}={path}" for split, path in paths.items())


def checked_splits(given: dict[str, Any]) -> dict[str, list[str]]:
    """`dataset.splits`, with bench's names for the splits and a list of paths for each."""
    found = {}
    for name, paths in given.items():
        if (split := split_called(str(name))) is None:
            raise InputError(f"There is no key dataset.splits.{name}. Use train, val or test.")
        if paths is not None:
            found[split] = list(map(str, paths if isinstance(paths, list) else [paths]))
    if found and "train" not in found:
        raise InputError(
            "dataset.splits names all the splits that are read, so it needs the one for training. "
            "Add dataset.splits.train=FOLDER, or dataset.splits.train=. for all other files."
        )
    return {split: found[split] for split in SPLITS if split in found}


def as_given(listing: Listing, mask: Mask, given: dict[str, list[str]], what: str) -> Parts:
    """A file that is named for training and for another split is held out."""
    parts, free = {}, mask.copy()
    for split in reversed(given):
        inside = [os.path.relpath(p, listing.root) if p[:1] == "/" else p for p in given[split]]
        pattern = Pattern(f"dataset.splits.{split}", inside)
        chosen, folders = listing.nothing(), set()
        for number, name in listing.numbered(mask):
            if (start := pattern.match(name)) is not None and free[number]:
                chosen[number] = True
                folder = name.rpartition("/")[0] if start == name else start
                folders.add(tuple(folder.split("/")) if folder else ())
        pattern.check_all_found(listing.root, what)
        if not folders:
            raise InputError(
                f"dataset.splits.{split} names only files of another split. Give each its own."
            )
        parts[split] = Part(sorted(folders), chosen)
        free &= ~chosen
    return {split: parts[split] for split in given}


def by_file_names(listing: Listing, mask: Mask) -> Parts:
    """For shards. A file's split is the first word of its path that names one.

    Words that all paths share count last, since a folder such as train_run may hold every split.
    """
    words = {
        number: [word for word in words_in(name) if word in _NAMES or word in _WEAK_NAMES]
        for number, name in listing.numbered(mask)
    }
    shared = len(shared_start(list(words.values())))
    own, weak = {}, listing.nothing()
    for number, found in words.items():
        in_order = [*found[shared:], *found[:shared]]
        own[number] = next((_NAMES[word] for word in in_order if word in _NAMES), None)
        weak[number] = bool(found[shared:]) and own[number] is None
    masks: dict[str | None, Mask] = collections.defaultdict(listing.nothing)
    for number, split in own.items():
        masks[split][number] = True
    if "train" not in masks and None in masks:
        masks["train"] = masks[None]
    elif "val" not in masks and weak.any():
        masks["val"] = weak
    return {split: _part_of(listing, masks[split]) for split in SPLITS if split in masks}


def _part_of(listing: Listing, mask: Mask) -> Part:
    return Part([listing.folders[number] for number in listing.folder_counts(mask)], mask)


@dataclass
class _Node:
    """A folder, with the number of samples directly in it and of all below it."""

    path: Folder = ()
    loose: int = 0
    total: int = 0
    children: dict[str, "_Node"] = field(default_factory=dict)

    def walk(self) -> Iterator["_Node"]:
        yield self
        for child in self.children.values():
            yield from child.walk()


def _tree(listing: Listing, mask: Mask) -> _Node:
    root = _Node()
    for number, count in listing.folder_counts(mask).items():
        node = root
        node.total += count
        for name in listing.folders[number][:_DEEPEST]:
            if name not in node.children:
                node.children[name] = _Node((*node.path, name))
            node = node.children[name]
            node.total += count
        node.loose += count
    return root


def annotations(listing: Listing, mask: Mask) -> Mask:
    """The pictures in a folder such as masks/, which lies beside one such as images/."""
    found = []
    for node in _tree(listing, mask).walk():
        named = [n for name, n in node.children.items() if _ANNOTATIONS.fullmatch(name.lower())]
        has_images = any(_IMAGES.fullmatch(name.lower()) for name in node.children)
        if has_images and len(node.children) == len(named) + 1:
            found += [child.path for child in named]
    return mask & (listing.below(*found) | _beside_their_images(listing, mask))


def _beside_their_images(listing: Listing, mask: Mask) -> Mask:
    """Such as 7_mask.png beside 7.png."""
    found = listing.nothing()
    if re.search(_MASK_FILE.pattern.encode(), listing.files.buffer):
        stems = {hash(name.rpartition(".")[0]) for name in listing.files.keeping(mask)}
        for number, name in listing.numbered(mask):
            if end := _MASK_FILE.search(name):
                found[number] = hash(name[: end.start()]) in stems
    return found


def by_folders(listing: Listing, mask: Mask) -> Parts:
    """For a file for each sample. Folders that are named for splits are looked for at any depth."""
    root = _tree(listing, mask)
    if listing.described and "train" in root.children and root.children.keys() <= set(SPLITS):
        found = [(name, node) for name, node in root.children.items()]
    else:
        found = _Search(listing.root, root.total).below(root)
    nodes = {split: [node for name, node in found if name == split] for split in SPLITS}
    nodes = {split: candidates for split, candidates in nodes.items() if candidates}
    has_most = 2 * sum(node.total for _, node in found) >= root.total
    is_at_top = all(len(node.path) <= 1 for _, node in found)
    if not nodes or (len(nodes) == 1 and not has_most and not is_at_top):
        return {"train": Part([()], mask)}
    if not has_most and not is_at_top:
        raise UnclearLayoutError(
            f"dataset.path: {listing.root} has splits, such as {_text(found[0][1].path)}, but most "
            "of its samples lie outside them. Give the folder of one dataset, or name the splits "
            "with dataset.splits.train=FOLDER dataset.splits.val=FOLDER."
        )
    paths = {split: _chosen(listing.root, split, nodes).path for split in nodes}
    parts, free = {}, mask.copy()
    for split in reversed(paths):  # the folder for training may hold the others
        parts[split] = Part([paths[split]], free & listing.below(paths[split]))
        free &= ~parts[split].mask
    return {split: parts[split] for split in paths}


def _chosen(root: str, split: str, nodes: dict[str, list[_Node]]) -> _Node:
    """One of the folders that are named for a split. The others are left out, with a warning."""
    candidates = nodes[split]
    bare = [node for node in candidates if node.path and split_called(node.path[-1])]
    are_siblings = len({node.path[:-1] for node in candidates}) == 1
    if len(candidates) == 1 or (are_siblings and (len(bare) == 1 or split != "train")):
        return (bare or candidates)[0]
    if are_siblings:
        example = how_to_name(train=_text(candidates[0].path))
        remedy = f"Name one, as in {example}, or several with a * in the name."
    else:
        patterns = {"train": "."} | {name: _glob_for(found) for name, found in nodes.items()}
        remedy = (
            "Give the folder of one dataset. If they are one dataset, with a folder for each "
            f"class above its splits, add {how_to_name(**patterns)}."
        )
    raise UnclearLayoutError(
        f"dataset.path: {root} has several folders for the split {split}: "
        f"{some_of(_text(node.path) for node in candidates)}. {remedy}"
    )


def _glob_for(nodes: list[_Node]) -> str:
    levels = zip(*(node.path for node in nodes), strict=False)
    return "/".join(names[0] if len(set(names)) == 1 else "*" for names in levels)


class _Search:
    def __init__(self, root: str, total: int) -> None:
        self._root, self._total = root, total

    def below(self, node: _Node) -> list[tuple[str, _Node]]:
        """The splits in this folder, or else those in the folders below it."""
        if len(node.children) == 1 and node.loose <= FEW:
            (child,) = node.children.values()
            deeper = self.below(child)
            named = _named_for_splits(node)
            if named and len({split for split, _ in deeper}) < 2:
                return named
            return deeper
        found = self._among_children(node)
        return found or [pair for child in node.children.values() for pair in self.below(child)]

    def _among_children(self, node: _Node) -> list[tuple[str, _Node]]:
        """A folder may also be a class that has a split's name, as a train is among vehicles."""
        named = _named_for_splits(node)
        splits, paths = {split for split, _ in named}, {child.path for _, child in named}
        others = [child for child in node.children.values() if child.path not in paths]
        if not named or (not others and ("train" in splits or node.loose <= FEW)):
            return named
        if "train" in splits:
            train = next(child for split, child in named if split == "train")
            outweighed = len(others) > 1 and sum(n.total for n in others) > 2 * train.total
            # As in cat/images, dog/images and train/images.
            is_like_others = len(train.children) == 1 and all(
                other.children.keys() == train.children.keys() for other in others
            )
            has_classes = bool(train.children) and not is_like_others
            if has_classes and not outweighed:
                return named
            if len(others) < len(named):
                return named
            if splits == {"train"} and not has_classes:
                return named if len(others) == 1 and not split_called(train.path[-1]) else []
        elif len(others) > 1 and all(
            child.children and child.children.keys() <= node.children.keys() for _, child in named
        ):
            return [("train", node), *named]
        if 2 * node.total < self._total or any(_parse(child.path[-1])[1] for _, child in named):
            return []
        example = {split: _text(child.path) for split, child in named}
        if "train" not in splits:
            example = {"train": _text((others[0] if len(others) == 1 else node).path), **example}
        beside = some_of(child.path[-1] for child in others) or f"{node.loose} other files"
        raise UnclearLayoutError(
            f"dataset.path: in {'/'.join((self._root, *node.path))}, it is not clear whether "
            f"{some_of(child.path[-1] for _, child in named)} is a split or a class, beside "
            f"{beside}. For splits, add {how_to_name(**example)}. For classes, add "
            f"{how_to_name(train=_text(node.path))}."
        )


def _parse(name: str) -> tuple[str | None, tuple[str, ...]]:
    """The split that a folder's name has, and its other words that mean something."""
    words = words_in(name)
    splits = {_NAMES[word] for word in words if word in _NAMES}
    if not splits and set(words) & set(_WEAK_NAMES):
        splits = {"weak"}
    known = {*_NAMES, *_WEAK_NAMES, *_FILLERS}
    rest = tuple(word for word in words if word not in known and len(word) > 1)
    return (splits.pop() if len(splits) == 1 else None), rest


def _named_for_splits(node: _Node) -> list[tuple[str, _Node]]:
    """seg_train beside seg_test is a split, and bullet_train beside test_tube is not."""
    by_rest: dict[tuple[str, ...], list[tuple[str, _Node]]] = collections.defaultdict(list)
    for name, child in node.children.items():
        split, rest = _parse(name)
        if split:
            by_rest[rest].append((split, child))
    paired = [group for group in by_rest.values() if len({split for split, _ in group}) > 1]
    named = list(by_rest.get(()) or [pair for group in paired for pair in group])
    # A folder with more to its name may fill a gap, as ILSVRC2012_img_train does beside val.
    has_classes = any(child.children for _, child in named)
    for wanted in SPLITS if has_classes else SPLITS[:1]:
        found = [pair for group in by_rest.values() for pair in group if pair[0] == wanted]
        if named and len(found) == 1 and wanted not in dict(named):
            named += found
    splits = dict(named).keys()
    if "train" in splits and "val" not in splits:
        return [("val" if split == "weak" else split, child) for split, child in named]
    return [pair for pair in named if pair[0] != "weak"]


def with_training(parts: Parts) -> Parts:
    """If there is no split for training, the first that there is serves as one."""
    if "train" in parts:
        return parts
    first, *others = parts
    return {"train": parts[first], **{split: parts[split] for split in others}}


def joined(parts: Parts) -> Mask:
    mask: Mask = np.logical_or.reduce([part.mask for part in parts.values()])
    return mask


def _text(path: Folder) -> str:
    return "/".join(path) or "."


def some_of(names: Iterable[str], most: int = 4) -> str:
    """A name may be any text from a table, which must not steer the terminal."""
    listed = list(names)
    shown = (name if name.isprintable() else repr(name) for name in listed[:most])
    return ", ".join(shown) + ", …" * (len(listed) > most)
