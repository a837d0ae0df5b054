"""The public names, signatures and flags are those of `tests/data/public_api.txt`.

After a deliberate change, `python -m tests.test_public_api` writes that file again.
"""

import ast
import dataclasses
import difflib
import importlib
import inspect
from pathlib import Path

import pytest
import typer

import jaxphy
from jaxphy import cli

STORED = Path(__file__).parent / "data" / "public_api.txt"
HEADER = "# The public API. After a deliberate change, run: python -m tests.test_public_api"
OPERATORS = ("__add__", "__radd__", "__array__", "__call__", "__getitem__", "__iter__", "__len__")


def is_ours(thing):
    return getattr(thing, "__module__", "").partition(".")[0] == "jaxphy"


def is_public(name):
    return name in OPERATORS or not name.startswith("_")


class Text(str):
    """Appears in a signature without quotes."""

    __repr__ = str.__str__


def value_text(value):
    """A type or function is given by its name: its repr holds an address or a private module."""
    return getattr(value, "__name__", None) or repr(value)


def signature_line(name, function, *, bound=False):
    """Without annotations, whose text depends on the libraries' versions."""
    parameters = [
        each.replace(
            annotation=each.empty,
            default=each.empty if each.default is each.empty else Text(value_text(each.default)),
        )
        for each in list(inspect.signature(function).parameters.values())[bound:]
    ]
    return f"{name}{inspect.Signature(parameters)}"


def attributes_of(kind):
    """What a class annotates, and then what it assigns to `self`."""
    assigned = [
        node.attr
        for node in ast.walk(ast.parse(inspect.getsource(kind)))
        if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store)
        if ast.unparse(node.value) == "self"
    ]
    return [*inspect.get_annotations(kind), *sorted(assigned)]


def class_lines(name, kind):
    """The constructor, the fields in their order, and the other members that jaxphy defines."""
    ours = [base for base in reversed(kind.__mro__) if is_ours(base)]
    members = {key: value for base in ours for key, value in vars(base).items()}
    fields = {key: "field" for base in ours for key in attributes_of(base)}
    for field in dataclasses.fields(kind) if dataclasses.is_dataclass(kind) else ():
        if not field.metadata.get("pytree_node", True):
            fields[field.name] = "static field"

    constructor = kind.__new__ if issubclass(kind, tuple) else kind.__init__
    yield signature_line(f"class {name}", constructor, bound=True)
    for key in filter(is_public, [*fields, *sorted(members.keys() - fields.keys())]):
        title = f"{kind.__name__}.{key}"
        line = f"{title}: {fields[key]}" if key in fields else member_line(title, members[key])
        yield f"    {line}"


def member_line(name, member):
    if isinstance(member, classmethod | staticmethod):
        line = signature_line(name, member.__func__, bound=isinstance(member, classmethod))
        return f"{line}: {type(member).__name__}"
    if callable(member):
        return signature_line(name, member, bound=True)
    return f"{name}: property" if hasattr(member, "__get__") else f"{name} = {value_text(member)}"


def module_lines(module):
    for key in sorted(module.__all__):
        name, thing = f"{module.__name__.removeprefix('jaxphy.')}.{key}", getattr(module, key)
        if isinstance(thing, type):
            yield from class_lines(name, thing)
        elif callable(thing):
            yield signature_line(name, thing)
        else:
            yield f"{name} = {value_text(thing)}"


def command_lines(name, command):
    yield f"jaxphy {name}"
    for each in command.params:
        if each.param_type_name == "argument":
            words = [each.name.upper()]
        else:
            words = ["/".join(each.opts + each.secondary_opts) + ("" if each.is_flag else " VALUE")]
        if each.required:
            words.append("(required)")
        elif each.default is not None and each.default is not False:
            words.append(f"= {each.default}")
        yield f"    {name} {' '.join(words)}"


def describe():
    modules = [importlib.import_module(f"jaxphy.{name}") for name in jaxphy.__all__]
    commands = typer.main.get_command(cli.app).commands
    sections = [
        [HEADER],
        *map(module_lines, modules),
        *(command_lines(name, commands[name]) for name in sorted(commands)),
    ]
    return "\n\n".join("\n".join(lines) for lines in sections) + "\n"


@pytest.mark.smoke
def test_public_api_is_the_stored_one():
    stored, present = STORED.read_text("utf-8").splitlines(), describe().splitlines()
    if diff := "\n".join(difflib.unified_diff(stored, present, "stored", "present", lineterm="")):
        remedy = "If that is intended, run: python -m tests.test_public_api"
        pytest.fail(f"The public API has changed.\n{diff}\n{remedy}", pytrace=False)


if __name__ == "__main__":
    STORED.write_text(describe(), "utf-8", newline="\n")
