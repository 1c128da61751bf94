"""Changing a recipe by dotted paths, such as "stages.*.sfm.rate"."""

import copy
from typing import Any

Changes = dict[str, Any]


def change(tree: Any, path: str, value: Any) -> int:
    """Set the value wherever the path leads, and say in how many places. Only its last key may be new."""
    key, _, rest = path.partition(".")
    if not rest and isinstance(tree, dict) and key != "*":
        tree[key] = copy.deepcopy(value)
        return 1
    indices = _places(tree, key)
    if rest:
        return sum(change(tree[place], rest, value) for place in indices)
    for place in indices:
        tree[place] = copy.deepcopy(value)
    return len(indices)


def _places(tree: Any, key: str) -> list[Any]:
    """A list's items answer to their number from 0, their `kind`, their `name` or their network's."""
    if isinstance(tree, dict):
        return [name for name in tree if key in ("*", name)]
    items = tree if isinstance(tree, list) else []
    return [index for index, item in enumerate(items) if key in ("*", str(index), *_labels(item))]


def _labels(item: Any) -> list[Any]:
    return [item.get("kind"), item.get("name"), *_labels(item.get("network"))] if isinstance(item, dict) else []
