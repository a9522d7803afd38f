"""Typed options: each dataclass field declares one, and its type says how it is parsed."""

from argparse import Action, ArgumentParser, ArgumentTypeError, BooleanOptionalAction
from collections.abc import Iterator, Mapping
from dataclasses import MISSING, Field, field, fields
from typing import Any, Literal, Union, get_args, get_origin


def option(help: str, *flags: str, default: Any = None, **arguments: Any) -> Any:
    """Declare an option, by default `--field-name`. `arguments` go to `add_argument`."""
    metadata = {"flags": flags, "arguments": arguments | {"help": help}}
    is_required = arguments.get("required", False)
    return field(default=MISSING if is_required else default, kw_only=True, metadata=metadata)


def positional(help: str, metavar: str, **arguments: Any) -> Any:
    return field(
        kw_only=True, metadata={"arguments": {"help": help, "metavar": metavar} | arguments}
    )


def group(title: str | None = None) -> Any:
    """Declare a nested dataclass of options, with `title` as its heading in the help."""
    return field(kw_only=True, metadata={"title": title})


def add_options(parser: ArgumentParser, options_class: type) -> None:
    """Add the options of a dataclass, and a usage line that shows only the required ones."""
    actions = list(_add_fields(parser, parser, options_class))
    words = ["%(prog)s"]
    for action in sorted(actions, key=lambda action: bool(action.option_strings)):
        if action.required:
            words += [*action.option_strings[:1], str(action.metavar)]
        elif not action.option_strings:
            words.append(f"[{action.metavar}]")
    parser.usage = " ".join([*words, "[options]"])


def build_options[T](options_class: type[T], values: Mapping[str, Any]) -> T:
    """Instantiate a dataclass of options from the parsed values, keyed by field name."""
    return options_class(
        **{
            item.name: build_options(item.type, values) if _is_group(item) else values[item.name]
            for item in _get_fields(options_class)
        }
    )


def find_given_options(options: object) -> dict[str, Any]:
    """Return the values that differ from their defaults, by field name, in nested groups too."""
    given: dict[str, Any] = {}
    for item in _get_fields(options):
        value = getattr(options, item.name)
        if _is_group(item):
            given |= find_given_options(value)
        elif value != item.default:
            given[item.name] = value
    return given


def parse_count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise ArgumentTypeError(f"give an integer of at least 1, not {text}")
    return int(text)


def _get_fields(options_class: Any) -> tuple[Any, ...]:
    return fields(options_class)


def _is_group(item: Field[Any]) -> bool:
    return "title" in item.metadata


def _add_fields(parser: ArgumentParser, section: Any, options_class: type) -> Iterator[Action]:
    for item in _get_fields(options_class):
        if _is_group(item):
            title = item.metadata["title"]
            subsection = parser.add_argument_group(title) if title else section
            yield from _add_fields(parser, subsection, item.type)
            continue
        arguments = dict(item.metadata["arguments"])
        arguments = _infer_arguments(item.type, "action" in arguments) | arguments
        if "flags" not in item.metadata:
            yield parser.add_argument(item.name, **arguments)
            continue
        flags = item.metadata["flags"] or [f"--{item.name.replace('_', '-')}"]
        default = None if item.default is MISSING else item.default
        yield section.add_argument(*flags, dest=item.name, default=default, **arguments)


def _infer_arguments(annotation: Any, has_action: bool) -> dict[str, Any]:
    if annotation is bool:
        return {"action": "store_true"}
    if get_origin(annotation) is Union:
        annotation = get_args(annotation)[0]
    if annotation is bool:
        return {"action": BooleanOptionalAction}
    if get_origin(annotation) is Literal:
        return {"choices": get_args(annotation)}
    if get_origin(annotation) is list:
        repetition = {} if has_action else {"action": "extend", "nargs": "+"}
        return repetition | {"type": get_args(annotation)[0]}
    return {"type": annotation}
