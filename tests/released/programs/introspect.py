"""Print, as JSON, the public surface of whichever toolrelay this Python imports.

The arguments are dotted names to try as modules.
"""

import dataclasses
import dis
import enum
import inspect
import json
import sys
import typing
from importlib import import_module
from importlib.metadata import entry_points

import typer.main
from pydantic import BaseModel, TypeAdapter

import toolrelay

STEP = " > "
EXPORTERS = ("toolrelay", "toolrelay.testing", "toolrelay.demo.tools")
PROTOCOLS = ("__call__", "__enter__", "__exit__", "__aenter__", "__aexit__")


def exports():
    for module in map(import_module, EXPORTERS):
        for name in module.__all__:
            path, value = STEP.join(["python", module.__name__, name]), getattr(module, name)
            if inspect.isclass(value):
                yield from of_class(path, value)
            elif isinstance(value, toolrelay.Tool):
                yield from of_function(path, value.__wrapped__)
            else:
                yield from of_function(path, value)


def of_class(path, cls):
    yield path, {}
    own = [base for base in cls.__mro__ if base.__module__.startswith("toolrelay")]
    for base in cls.__mro__[1:]:
        if base not in own or base.__name__ in toolrelay.__all__:
            yield f"{path}{STEP}is a {base.__name__}", {}
    if issubclass(cls, enum.Enum):
        for member in cls:
            yield f"{path}{STEP}{member.name}", {"value": member.value}
        return

    if issubclass(cls, BaseModel):
        for name, field in cls.model_fields.items():
            default = repr(field.get_default(call_default_factory=True))
            facts = {"required": True} if field.is_required() else {"default": default}
            if isinstance(field.default, BaseModel):  # Its own entries hold its defaults.
                facts["default"] = type(field.default).__name__
            yield f"{path}{STEP}{name}", facts
    else:
        if inspect.isfunction(cls.__init__):
            yield from of_function(f"{path}{STEP}__init__", cls.__init__, method=True)
        for name in attributes(cls, own):
            yield f"{path}{STEP}{name}", {}

    for name in {name for base in own for name in vars(base)}:
        if name in PROTOCOLS or not name.startswith(("_", "model_")):
            member = inspect.getattr_static(cls, name)
            if inspect.isfunction(member):
                yield from of_function(f"{path}{STEP}{name}", member, method=True)
            else:
                yield f"{path}{STEP}{name}", {}


def attributes(cls, own):
    """The public names that a class annotates, or that its `__init__` assigns."""
    names = {name for base in own for name in inspect.get_annotations(base)}
    if dataclasses.is_dataclass(cls):
        names |= {field.name for field in dataclasses.fields(cls)}
    for base in own:
        if inspect.isfunction(init := vars(base).get("__init__")):
            names |= {op.argval for op in dis.get_instructions(init) if op.opname == "STORE_ATTR"}
    return [name for name in names if not name.startswith("_")]


def of_function(path, function, method=False):
    awaited = inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function)
    yield path, {"async": awaited}
    parameters = list(inspect.signature(function).parameters.values())[method:]
    for position, parameter in enumerate(parameters):
        kind, name, facts = parameter.kind, parameter.name, {}
        if kind == parameter.VAR_KEYWORD:
            if typing.get_origin(parameter.annotation) is typing.Unpack:
                (options,) = typing.get_args(parameter.annotation)
                for option in options.__required_keys__ | options.__optional_keys__:
                    required = option in options.__required_keys__ or None
                    yield f"{path}{STEP}{option}", {"keyword": True, "required": required}
                continue
            name = "**"
        elif kind == parameter.VAR_POSITIONAL:
            name, facts = "*", {"position": position}
        else:
            if kind == parameter.POSITIONAL_ONLY:
                name = f"argument {position + 1}"
            else:
                facts["keyword"] = True
            if kind != parameter.KEYWORD_ONLY:
                facts["position"] = position
            if parameter.default is parameter.empty:
                facts["required"] = True
            else:
                facts["default"] = repr(parameter.default).partition(" at 0x")[0]
        yield f"{path}{STEP}{name}", facts


def commands():
    (script,) = entry_points(group="console_scripts", name="toolrelay")
    root = typer.main.get_command(import_module(script.module).app)
    for name, command in {"toolrelay": root, **root.commands}.items():
        path = f"commands{STEP}{name}"
        yield path, {}
        arguments = [each for each in command.params if each.param_type_name == "argument"]
        for parameter in command.params:
            annotation = parameter.type_descriptor.annotation
            is_choice = typing.get_origin(annotation) is typing.Literal
            facts = {
                "required": parameter.required or None,
                "default": None if parameter.required else repr(parameter.default),
                "repeats": parameter.multiple or parameter.nargs == -1 or None,
                "takes a value": not getattr(parameter, "is_flag", False),
                "choices": typing.get_args(annotation) if is_choice else None,
                "minimum": getattr(parameter, "min", None),
                "maximum": getattr(parameter, "max", None),
            }
            if parameter in arguments:
                yield f"{path}{STEP}argument {arguments.index(parameter) + 1}", facts
            else:
                for flag in (*parameter.opts, *parameter.secondary_opts):
                    yield f"{path}{STEP}{flag}", facts


def modules(names):
    for name in names:
        try:
            module = import_module(name)
        except ModuleNotFoundError:
            continue
        yield f"modules{STEP}{name}", {}
        if hasattr(module, "app") and not hasattr(module, "__path__"):  # For `celery -A`.
            yield f"modules{STEP}{name}{STEP}app", {}


def settings(module):
    """The JSON Schema of each variable."""
    fields = module.Settings.model_fields
    by_alias = {field.validation_alias or name: field for name, field in fields.items()}
    schemas = {}
    for variable, alias in module.VARIABLES.items():
        field = by_alias[alias]
        schema = TypeAdapter(
            typing.Annotated[field.annotation, None, *field.metadata]
        ).json_schema()
        default = field.get_default(call_default_factory=True)
        if hasattr(default, "get_secret_value"):
            default = default.get_secret_value()
        schemas[variable] = {**schema, "default": json.dumps(default)}
    return schemas


if __name__ == "__main__":
    found = {
        "source": toolrelay.__file__,
        "surface": dict([*exports(), *commands(), *modules(sys.argv[1:])]),
        "settings": settings(import_module("toolrelay.config.settings")),
    }
    json.dump(found, sys.stdout)
