"""Turn a value from a study file, the command line or papermill into its parameter's type."""

import re
from typing import Annotated, Any, get_args, get_origin

import pydantic

from wrlib.io.yaml_text import TypedNumber, plain


def converted(value: Any, kind: Any) -> Any:
    """The text "1e-3" becomes a number, "false" becomes False, and for a name `007` stays "007"."""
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
    """{int} for `Count`, `list[Count]` and `int | None` alike."""
    inner = get_args(kind)[:1] if get_origin(kind) is Annotated else get_args(kind)
    return set().union(*map(_leaf_types, inner)) - {type(None), ...} if inner else {kind}
