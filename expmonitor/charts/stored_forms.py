"""How values are written to JSON key by key, and checked as they are read back."""

from collections.abc import Callable
from typing import Any, NamedTuple


class Form(NamedTuple):
    """How one value is stored. Reading checks it, so that a hand-edited file fails here and not later."""

    read: Callable[[Any, str], Any]  # from the stored value, and the name to give in an error
    write: Callable[[Any], Any] = lambda value: value


def _checked(value: Any, name: str, *types: type) -> Any:
    if type(value) not in types:
        raise ValueError(f"{name} has the wrong form")
    return value


def plain(*types: type) -> Form:
    return Form(lambda value, name: _checked(value, name, *types))


def optional(form: Form) -> Form:
    return Form(lambda value, name: None if value is None else form.read(value, name))


def array(item: Form, into: type, length: int | None = None) -> Form:
    def read(value: Any, name: str) -> Any:
        if length not in (None, len(_checked(value, name, list))):
            raise ValueError(f"{name} has the wrong form")
        return into(item.read(each, name) for each in value)

    return Form(read)


def mapping(item: Form) -> Form:
    return Form(
        lambda value, name: {key: item.read(each, name) for key, each in _checked(value, name, dict).items()},
        lambda value: {key: item.write(each) for key, each in value.items()},
    )


def record(kind: type, *fields: tuple[str, str, Form], sparse: tuple[str, ...] = ()) -> Form:
    """Each field is its stored key, its attribute and its form. A key that is absent leaves the default.

    The keys in `sparse` are written only where they hold something.
    """

    def read(value: Any, name: str) -> Any:
        saved = _checked(value, name, dict)
        return kind(**{attribute: form.read(saved[key], key) for key, attribute, form in fields if key in saved})

    def write(value: Any) -> dict[str, Any]:
        written = {key: form.write(getattr(value, attribute)) for key, attribute, form in fields}
        return {key: each for key, each in written.items() if each or key not in sparse}

    return Form(read, write)
