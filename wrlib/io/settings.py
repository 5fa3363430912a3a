"""Read the values in a study file or after `--set`, and convert them to their parameters' types.

Numbers mean what a person typed: `010` is ten, and `1:30` and `no` are text. A number that could be read in
two ways, such as `[1,000]` or `1.000`, is refused. ruamel.yaml parses, and pydantic converts.
"""

import re
from collections.abc import Iterable, Sequence
from typing import Annotated, Any, get_args, get_origin

import pydantic
from ruamel.yaml import YAML, YAMLError
from ruamel.yaml.constructor import SafeConstructor
from ruamel.yaml.error import MarkedYAMLError
from ruamel.yaml.nodes import Node, ScalarNode

from wrlib.io.terminal import join_lines

NO_SEPARATORS = (
    "write numbers without separators and with a decimal point, and put a space after a list's commas"
)


class TypedNumber:
    """A number that remembers how it was typed, since `007` or `1.10` may turn out to be a name."""

    text: str


class _Integer(TypedNumber, int):
    pass


class _Decimal(TypedNumber, float):
    pass


def read_yaml(source: Any) -> Any:
    """Parse a string or a binary file. Keys become text, and numbers become `TypedNumber`s (see `plain`)."""
    reader = YAML(typ="safe", pure=True)
    reader.Constructor = _Constructor
    try:
        return reader.load(source)
    except (YAMLError, RecursionError) as error:
        raise ValueError(str(error).strip()) from None


def plain(value: Any, as_text: bool = False) -> Any:
    """Replace each `TypedNumber` in the value by an ordinary number, or with `as_text` by what was typed."""
    if isinstance(value, list):
        return [plain(item, as_text) for item in value]
    if isinstance(value, dict):
        return {key: plain(item, as_text) for key, item in value.items()}
    if not isinstance(value, _Integer | _Decimal):
        return value
    if not as_text and re.fullmatch("00+", value.text):
        raise ValueError(f"{value.text} looks like the end of a larger number: {NO_SEPARATORS}")
    return value.text if as_text else int(value) if isinstance(value, int) else float(value)


class _Constructor(SafeConstructor):
    """Keeps the spelling of numbers, and refuses ambiguous commas and keys that are given twice."""

    def construct_number(self, node: ScalarNode) -> Any:
        text = node.value
        try:
            is_float = str(node.tag).endswith("float")
            base = 0 if re.match("[-+]?0[box]", text) else 10
            number = _Decimal(text) if is_float else _Integer(text, base)
        except ValueError:  # such as .inf, or 1:30 under a %YAML 1.1 directive
            return text
        number.text = text
        return number

    def construct_sequence(self, node: Any, deep: bool = False) -> Any:
        if node.flow_style:
            _refuse_split_numbers(node.value, in_list=True)
        return super().construct_sequence(node, deep)

    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        if node.flow_style:
            _refuse_split_numbers([part for pair in node.value for part in pair], in_list=False)
        seen = set()
        for key, _ in node.value:
            if not isinstance(key, ScalarNode):
                raise MarkedYAMLError(problem="a key must be a name", problem_mark=key.start_mark)
            if key.value in seen:
                raise MarkedYAMLError(problem=f"{key.value} is given twice", problem_mark=key.start_mark)
            seen.add(key.value)
            if key.value != "<<":
                key.tag = "tag:yaml.org,2002:str"
        return super().construct_mapping(node, deep)


_Constructor.add_constructor("tag:yaml.org,2002:int", _Constructor.construct_number)
_Constructor.add_constructor("tag:yaml.org,2002:float", _Constructor.construct_number)
_Constructor.add_constructor("tag:yaml.org,2002:timestamp", _Constructor.construct_yaml_str)


def _refuse_split_numbers(nodes: Iterable[Node], in_list: bool) -> None:
    """Raise if a comma that YAML takes for a separator may be part of a number, as in `[1,000]` or `[0,5, 1,5]`."""
    groups: list[list[Node]] = []  # numbers that are joined by a comma without a space
    for node in nodes:
        last = groups[-1][-1] if groups else None
        if (
            last
            and _has_digits(last)
            and _has_digits(node)
            and node.start_mark.index == last.end_mark.index + 1
        ):
            groups[-1].append(node)
        else:
            groups.append([node])
    for group in (group for group in groups if len(group) > 1):
        text = ",".join(node.value for node in group)
        is_one_number = re.fullmatch(r"-?\d+,\d+(e-?\d+)?|-?\d{1,3}(,\d{3})+(\.\d+)?", text)
        # `[16,64]` is accepted as two numbers, but not if one has a leading zero or other commas have a space.
        if is_one_number and (not in_list or len(groups) > 1 or re.search(r",0\d", text)):
            problem = f"{text} may be one number or several: {NO_SEPARATORS}"
            raise MarkedYAMLError(problem=problem, problem_mark=group[0].start_mark)


def _has_digits(node: Node) -> bool:
    return isinstance(node, ScalarNode) and not node.style and bool(re.match(r"-?\d", node.value))


def converted(value: Any, kind: Any) -> Any:
    """Return the value as the type `kind`, or raise a ValueError.

    The text "1e-3" becomes a number, and "false" becomes False. Where text is wanted, `007` stays "007".
    """
    leaves = _leaf_types(kind)
    typed = value if isinstance(value, list) else [value]
    if leaves <= {int, float} and any(isinstance(item, bool) for item in typed):
        raise ValueError("expected a number")
    for text in (item.text for item in typed if leaves == {int} and isinstance(item, TypedNumber)):
        if re.fullmatch(r"\d+\.000", text):
            raise ValueError(
                f"{text} may have a decimal point or a separator: write a whole number with neither"
            )
    try:
        adapter = pydantic.TypeAdapter(kind, config=pydantic.ConfigDict(coerce_numbers_to_str=True))
        return adapter.validate_python(plain(value, as_text=leaves == {str}))
    except pydantic.ValidationError as error:
        raise ValueError(error.errors()[0]["msg"].removeprefix("Value error, ")) from None


def _leaf_types(kind: Any) -> set[Any]:
    """Return the innermost types: {int} for `Count`, `list[Count]` and `int | None` alike."""
    inner = get_args(kind)[:1] if get_origin(kind) is Annotated else get_args(kind)
    return set().union(*map(_leaf_types, inner)) - {type(None), ...} if inner else {kind}


def parse_settings(settings: Sequence[str]) -> dict[str, Any]:
    """Parse KEY=VALUE pairs. Numbers, lists and mappings are read as in a study file, and the rest is text."""
    parsed = {}
    for setting in settings:
        name, equals, text = (part.strip() for part in setting.partition("="))
        if not equals:
            raise ValueError(f"expected KEY=VALUE, not {setting!r}")
        try:
            value = read_yaml(text)
        except ValueError as error:
            if text.startswith(("[", "{")):
                message = f"{setting!r}: write a list as KEY=[first, second]: {error}"
                raise ValueError(join_lines(message.splitlines())) from None
            value = text
        is_number = isinstance(value, TypedNumber) and value.text == text
        # A method's setting (`loss.NAME`) may have no declared type, so "true" must be converted here.
        is_constant = "." in name and text.lower() in ("true", "false", "null")
        parsed[name] = value if is_number or is_constant or text.startswith(("[", "{")) else text
    return parsed
