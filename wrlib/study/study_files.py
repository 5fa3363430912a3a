"""Read a study's YAML file, with the files that it includes merged in."""

from pathlib import Path
from typing import Any

import pydantic
import yaml

from wrlib.io.choices import not_among
from wrlib.study.shipped import find_study


class Rule(pydantic.BaseModel, extra="forbid"):
    when: dict[str, Any]
    set: dict[str, Any]


class StudyFile(pydantic.BaseModel, coerce_numbers_to_str=True):
    title: str = ""
    about: str = ""
    include: list[str] = []
    shared: dict[str, Any] = {}
    grids: dict[str, dict[str, Any] | None] = {}  # None drops an included grid
    rules: list[Rule] = []
    summaries: list[str] = []


def read_study_file(path: Path, including: tuple[Path, ...] = ()) -> StudyFile:
    """Later files win: shared parameters and grids are merged key by key, and rules are appended."""
    if path.resolve() in including:
        raise ValueError(f"{path} includes itself")
    own, merged = _parse(path), StudyFile()
    parents = [find_study(name, path.parent) for name in own.include]
    for part in [*(read_study_file(parent, (*including, path.resolve())) for parent in parents), own]:
        merged.title, merged.about = part.title or merged.title, part.about or merged.about
        merged.summaries = part.summaries or merged.summaries
        merged.shared |= part.shared
        merged.rules += part.rules
        for name, grid in part.grids.items():
            merged.grids[name] = None if grid is None else (merged.grids.get(name) or {}) | grid
    return merged


class _Loader(yaml.SafeLoader):
    """Refuses a repeated key, of which YAML would silently keep the last."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict:
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise yaml.MarkedYAMLError(problem=f"{key.value} is given twice", problem_mark=key.start_mark)
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)


def _parse(path: Path) -> StudyFile:
    try:
        with path.open("rb") as file:
            content = yaml.load(file, _Loader)
    except yaml.YAMLError as error:
        raise ValueError(f"{path} is not valid YAML: {error}") from None
    if not isinstance(content, dict):
        raise ValueError(f"{path}: a study is a mapping, with at least the key 'grids'")
    for key in content:
        if key not in StudyFile.model_fields:
            raise ValueError(f"{path}: the key {not_among(key, StudyFile.model_fields)}")
    for key in ("include", "summaries"):
        if isinstance(content.get(key), str):
            content[key] = [content[key]]
    try:
        return StudyFile(**{key: value for key, value in content.items() if value is not None})
    except pydantic.ValidationError as error:
        first = error.errors()[0]
        raise ValueError(f"{path}: {'.'.join(map(str, first['loc']))}: {first['msg']}") from None
