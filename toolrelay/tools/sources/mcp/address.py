"""How to reach an MCP server: a program to start, or a URL."""

import os
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ....errors import ToolDefinitionError
from ..credentials import hide_credentials, hide_credentials_in_command
from ..http import flaw_in_header, flaw_in_url
from .variables import Template, fill, has_secret, read_template, read_text, unusable_secret


@dataclass(frozen=True, kw_only=True)
class Address:
    """Its "credentials" are the headers for a URL, and the environment for a program."""

    url: str | None = field(default=None, repr=False)
    command: tuple[str, ...] = field(default=(), repr=False)
    cwd: Path | None = None
    for_calls: dict[str, Template] = field(repr=False)
    for_listing: dict[str, str] = field(repr=False)

    def __post_init__(self) -> None:
        hide_credentials(self.for_listing, self.url)
        hide_credentials(_without_secrets(self.for_calls))
        hide_credentials_in_command(self.command)

    def credentials(self, secrets: Mapping[str, str]) -> dict[str, str]:
        filled = {name: fill(template, secrets) for name, template in self.for_calls.items()}
        for name, value in filled.items():
            if flaw_in_header(name, value) if self.url else "\0" in value:
                why = f"The run's secret for {name} has a character that cannot be sent."
                raise unusable_secret("invalid_secret", why)
        return filled


def at_url(url: object, headers: object, list_headers: object) -> Address:
    url = read_text("url", url)
    if flaw := flaw_in_url(url):
        raise ToolDefinitionError(flaw)
    for_calls = _templates("headers", headers)
    own = {
        name: read_text(f"list_headers.{name}", value)
        for name, value in _entries("list_headers", list_headers).items()
    }
    samples = [
        (name, "".join(part if isinstance(part, str) else "x" for part in template))
        for name, template in for_calls.items()
    ]
    for name, value in (*samples, *own.items()):
        if flaw := flaw_in_header(name, value):
            raise ToolDefinitionError(flaw)
    replaced = {name.lower() for name in own}
    shared = {k: v for k, v in _without_secrets(for_calls).items() if k.lower() not in replaced}
    return Address(url=url, for_calls=for_calls, for_listing=shared | own)


def of_program(command: object, env: object, cwd: object) -> Address:
    if isinstance(command, str) or not (isinstance(command, Sequence) and command):
        raise ToolDefinitionError('command must be a list, such as ["uvx", "mcp-server-git"].')
    program, *arguments = (read_text("command", _as_text(word)) for word in command)
    folder = None if cwd is None else Path(read_text("cwd", _as_text(cwd))).expanduser().absolute()
    if folder and not folder.is_dir():
        raise ToolDefinitionError(f"cwd is {folder}, which is not a folder.")
    for_calls = _templates("env", env)
    for_listing = _without_secrets(for_calls)
    program = os.path.expanduser(program)  # noqa: PTH111 - Path would drop a leading "./".
    wanted = str((folder or Path.cwd()) / program) if "/" in program else program
    if (found := shutil.which(wanted, path=for_listing.get("PATH"))) is None:
        first, space, _ = program.partition(" ")
        remedy = "Put its arguments apart from it." if space else "Install it, or give its path."
        raise ToolDefinitionError(f"the command {first}{'…' * len(space)} was not found. {remedy}")
    return Address(
        command=(found, *arguments), cwd=folder, for_calls=for_calls, for_listing=for_listing
    )


def _as_text(value: object) -> object:
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _entries(name: str, given: object) -> Mapping[str, object]:
    given = {} if given is None else given
    if not isinstance(given, Mapping) or not all(
        isinstance(key, str) and key and not {"=", "\0"} & set(key) for key in given
    ):
        raise ToolDefinitionError(f'{name} must map names to values, like {{"NAME": "value"}}.')
    return given


def _templates(name: str, given: object) -> dict[str, Template]:
    return {
        key: read_template(f"{name}.{key}", value) for key, value in _entries(name, given).items()
    }


def _without_secrets(templates: Mapping[str, Template]) -> dict[str, str]:
    return {name: fill(each, {}) for name, each in templates.items() if not has_secret(each)}
