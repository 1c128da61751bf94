"""Shared definitions in recipe files: `include`, named step lists and named sources.

They are expanded when the file is read, so a card or a checkpoint holds a recipe that depends on no other file.
"""

from pathlib import Path
from typing import Any

from reband.errors import RebandError
from reband.schema import read_toml

TABLES = ("datasets", "chains", "sources")
STEP_LIST_KEYS = ("scene", "degrade", "steps")
MAX_STEP_COUNT = 10_000  # after expansion; lists that repeat one another grow exponentially


def expand_definitions(fields: dict[str, Any], path: Path, bundled_directory: Path) -> dict[str, Any]:
    """The `fields` of the recipe at `path`, with every name replaced by its definition.

    A later definition replaces an earlier one, and the recipe's own come last. Included datasets that no source
    reads are dropped. Malformed stages pass through, for the schema to reject.
    """
    fields = dict(fields)
    names = fields.pop("include", [])
    if not (isinstance(names, list) and all(isinstance(name, str) for name in names)):
        raise RebandError(f"{path}: include: expected a list of file names")
    tables: dict[str, dict[str, Any]] = {table: {} for table in TABLES}
    for definitions in (*(_read_included(name, path, bundled_directory) for name in names), fields):
        for table in TABLES:
            if not isinstance(definitions.get(table, {}), dict):
                raise RebandError(f"{path}: {table}: expected a table")
            tables[table] |= definitions.get(table, {})
    expander, used_datasets = _Expander(path, tables), list(fields.get("datasets", {}))
    for stage in fields["stages"] if isinstance(fields.get("stages"), list) else []:
        if isinstance(stage, dict) and isinstance(stage.get("sources"), dict):
            stage["sources"] = {name: expander.expand_source(name, value) for name, value in stage["sources"].items()}
            used_datasets += [source.get("dataset") for source in stage["sources"].values() if isinstance(source, dict)]
    datasets = {name: dataset for name, dataset in tables["datasets"].items() if name in used_datasets}
    return {key: value for key, value in fields.items() if key not in TABLES} | {"datasets": datasets}


def _read_included(name: str, recipe_path: Path, bundled_directory: Path) -> dict[str, Any]:
    candidates = (directory / name for directory in (recipe_path.parent, bundled_directory))
    if not (path := next(filter(Path.is_file, candidates), None)):
        raise RebandError(f"{recipe_path}: include: no file '{name}' beside the recipe or among the bundled ones")
    definitions = read_toml(path, "recipe")
    if unknown_keys := sorted(definitions.keys() - TABLES):
        raise RebandError(f"{path}: {unknown_keys[0]}: an included file may hold only {', '.join(TABLES)}")
    return definitions


class _Expander:
    def __init__(self, path: Path, tables: dict[str, dict[str, Any]]) -> None:
        self._path, self._tables, self._step_count = path, tables, 0

    def expand_source(self, name: str, source: Any) -> Any:
        """A number is the weight of the source that is defined under `name`."""
        if isinstance(source, int | float):
            source = self._get_definition("sources", name, dict) | {"weight": source}
        return self._expand_table(source, ())

    def _expand_table(self, table: Any, ancestors: tuple[str, ...]) -> Any:
        if not isinstance(table, dict):
            return table
        return {
            key: self._expand_steps(value, ancestors) if key in STEP_LIST_KEYS and isinstance(value, list) else value
            for key, value in table.items()
        }

    def _expand_steps(self, steps: list[Any], ancestors: tuple[str, ...]) -> list[Any]:
        self._step_count += len(steps)
        if self._step_count > MAX_STEP_COUNT:
            raise RebandError(f"{self._path}: its chains expand to more than {MAX_STEP_COUNT:,} steps")
        expanded = []
        for step in steps:
            if not isinstance(step, str):
                expanded.append(self._expand_table(step, ancestors))
            elif step in ancestors:
                raise RebandError(f"{self._path}: chains.{step} contains itself")
            else:
                expanded += self._expand_steps(self._get_definition("chains", step, list), (*ancestors, step))
        return expanded

    def _get_definition(self, table: str, name: str, expected_type: type) -> Any:
        if not isinstance(definition := self._tables[table].get(name), expected_type):
            expected = "a table" if expected_type is dict else "a list of steps"
            raise RebandError(f"{self._path}: '{name}' is used, but {table}.{name} is not defined as {expected}")
        return definition
