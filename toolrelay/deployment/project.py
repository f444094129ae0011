"""`toolrelay init`: writes a compose project for some tools into the current folder."""

import base64
import os
import re
import secrets
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlsplit

from ..config.envfile import values_in, variables_for_tools
from ..config.settings import VARIABLES
from ..config.textfiles import read_text
from ..errors import ToolrelayError
from ..net.hosts import is_this_machine
from ..records import Policy
from ..tools.loading import Toolbox, load_tools
from . import compose_file, packages

_ENV = Path(".env")
_OWN_FOLDER = Path("deploy/toolrelay")
# Compose would take any of these in place of docker-compose.yml.
_RIVALS = ("compose.yaml", "compose.yml", "docker-compose.yaml")
_PASSWORDS = ("REDIS_PASSWORD", "POSTGRES_PASSWORD")
_FIT_FOR_URL = re.compile(r"[\w.~-]*", re.ASCII)
_NOT_FOR_TOOLS = ("TOOLRELAY_", "COMPOSE_", "OTEL_EXPORTER_", *_PASSWORDS)
_BACKUPS = ("backup.rdb", "backup.dump", "backup.tar")
_NOT_IN_GIT = [".env", ".toolrelay/", "keys.toml", *_BACKUPS]
_NOT_IN_IMAGE = [
    *("**/.env", "**/.env.*", "**/*.env", "**/keys.toml", *_BACKUPS, "**/.toolrelay"),
    *(".git", ".venv", "venv", "**/__pycache__", "Dockerfile", "docker-compose*.yml"),
]


@dataclass
class Report:
    written: list[Path] = field(default_factory=list)
    extended: list[Path] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    """What its owner has yet to see to."""


def write_project(modules: Sequence[str], *, force: bool) -> Report:
    """Writes nothing if a file is in the way, unless `force` lets it be replaced."""
    folder, settings = Path.cwd().resolve(), values_in(_ENV) if _ENV.exists() else {}
    _refuse_unfit_passwords(settings)
    os.environ.update(variables_for_tools())
    toolbox = load_tools(modules)
    targets = [_as_in_image(module, folder) for module in dict.fromkeys(modules)]
    theirs = [n for n in settings if n not in VARIABLES and not n.startswith(_NOT_FOR_TOOLS)]
    python = f"{sys.version_info.major}.{sys.version_info.minor}"
    files = {
        Path("docker-compose.yml"): compose_file.for_project(targets, _timeouts(toolbox), theirs),
        Path("Dockerfile"): compose_file.render("Dockerfile", python=python),
        Path("deploy/haproxy.cfg"): (compose_file.TEMPLATES / "haproxy.cfg").read_text(),
    }
    if not Path("requirements.txt").exists():
        dotted = [target for target in targets if not Path(target).exists()]
        needed = ["# What your tools import.", *packages.imported_by(dotted, folder)]
        files[Path("requirements.txt")] = _lines(needed)
    changed = _changed({path: text.encode() for path, text in files.items()} | _own_files())
    _refuse_what_is_in_the_way(changed, force=force)
    additions = {
        Path(".dockerignore"): _missing(Path(".dockerignore"), _not_in_image(folder)),
        Path(".gitignore"): _missing(Path(".gitignore"), _NOT_IN_GIT),
        _ENV: _new_settings(settings),
    }

    report = Report(notes=list(_notes(settings, toolbox)))
    for path, text in additions.items():
        if text:
            (report.extended if path.exists() else report.written).append(path)
            _append(path, text)
    report.written += _replace(changed)
    return report


def upgrade_project() -> Report:
    """Replace the project's copy of toolrelay with the one that is running, and nothing else."""
    if not _OWN_FOLDER.is_dir():
        raise ToolrelayError(f"There is no {_OWN_FOLDER} here: run this where you ran `init`.")
    return Report(written=_replace(_changed(_own_files())))


def _as_in_image(module: str, folder: Path) -> str:
    """How a worker names this module in the image, where only `folder` has been copied."""
    if (path := Path(module)).exists():
        if not path.resolve().is_relative_to(folder):
            raise ToolrelayError(
                f"{module} is outside this folder, so it would not be in the image. Run `init` in "
                "a folder that holds your tools."
            )
        if not path.is_dir():
            return path.resolve().relative_to(folder).as_posix()
    file = packages.file_of(module, folder)
    if file and not file.is_relative_to(folder / module.partition(".")[0]):  # As under src/.
        return file.relative_to(folder).as_posix()
    return os.path.relpath(module, folder) if path.is_absolute() else module


def _timeouts(toolbox: Toolbox) -> dict[str, float]:
    longest = dict.fromkeys(toolbox.queues, Policy().timeout)
    for tool in toolbox.tools.values():
        longest[tool.spec.queue] = max(longest[tool.spec.queue], tool.spec.timeout)
    return longest


def _own_files() -> dict[Path, bytes]:
    name, wheel = packages.own_wheel()
    pins = ["# What toolrelay needs. `toolrelay init --upgrade` writes this folder."]
    pins += packages.own_requirements()
    return {_OWN_FOLDER / name: wheel, _OWN_FOLDER / "requirements.txt": _lines(pins).encode()}


def _changed(files: dict[Path, bytes]) -> dict[Path, bytes]:
    return {p: data for p, data in files.items() if not (p.is_file() and p.read_bytes() == data)}


def _refuse_what_is_in_the_way(files: dict[Path, bytes], *, force: bool) -> None:
    if rival := next(filter(os.path.exists, _RIVALS), None):
        raise ToolrelayError(
            f"Compose would read {rival} and not the docker-compose.yml that `init` writes. "
            "Rename it, or put your tools in a folder of their own. Nothing was written."
        )
    if not force and (taken := [str(path) for path in files if os.path.lexists(path)]):
        raise ToolrelayError(
            f"These files would be replaced, so nothing was written: {', '.join(taken)}. Add "
            "--force to replace them, or use --upgrade to replace only the copy of toolrelay."
        )


def _refuse_unfit_passwords(settings: dict[str, str]) -> None:
    for name in _PASSWORDS:
        if not _FIT_FOR_URL.fullmatch(settings.get(name, "")):
            raise ToolrelayError(
                f"{name} in .env is to be the fleet's own password, which goes into a URL. Use "
                "only letters, digits and . _ ~ - in it, or remove it to get a random one. If your "
                "tools read it, give theirs another name. Nothing was written."
            )


def _replace(files: dict[Path, bytes]) -> list[Path]:
    for path, data in files.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.suffix == ".whl":
            for earlier in path.parent.glob("toolrelay-*.whl"):
                earlier.unlink()
        path.write_bytes(data)
        path.chmod(0o644)  # The proxy runs as another user.
    return list(files)


def _not_in_image(folder: Path) -> list[str]:
    environment = Path(sys.prefix).resolve()
    inside = environment != folder and environment.is_relative_to(folder)
    return [*_NOT_IN_IMAGE, *([environment.relative_to(folder).as_posix()] if inside else [])]


def _missing(path: Path, wanted: Sequence[str]) -> str:
    present = read_text(path, str(path)).split() if path.exists() else []
    return _lines([line for line in dict.fromkeys(wanted) if line not in present])


def _new_settings(settings: dict[str, str]) -> str:
    random = {
        "TOOLRELAY_API_KEY": secrets.token_hex(32),
        "TOOLRELAY_WEBHOOK_SECRET": "whsec_" + base64.b64encode(secrets.token_bytes(32)).decode(),
        "REDIS_PASSWORD": secrets.token_hex(32),
        "POSTGRES_PASSWORD": secrets.token_hex(32),
    }
    lines = [f"{name}={secret}" for name, secret in random.items() if not settings.get(name)]
    if not lines:
        return ""
    heading = "# The key signs you in to the dashboard. Passwords go into URLs: keep them in hex."
    return _lines([compose_file.render("env"), heading, *lines])


def _append(path: Path, text: str) -> None:
    if path == _ENV:
        path.touch(0o600)
        path.chmod(0o600)
    with path.open("a", encoding="utf-8") as file:
        file.write(f"\n{text}" if path.stat().st_size else text)


def _notes(settings: dict[str, str], toolbox: Toolbox) -> Iterator[str]:
    given = {**settings, **os.environ}
    if not (given.get("TOOLRELAY_MODEL") or given.get("TOOLRELAY_MODELS_FILE")):
        yield "Name your model and its key in .env. Until then, the fleet only runs given calls."
    if not given.get("TOOLRELAY_ALERT_URLS"):
        yield "To be told of failures, set TOOLRELAY_ALERT_URLS in .env."
    for name in ("OPENAI_BASE_URL", "ANTHROPIC_BASE_URL"):
        if is_this_machine(urlsplit(given.get(name, "")).hostname or ""):
            yield f"In a container, {name} would mean that container. Use host.docker.internal."
    for name in ("TOOLRELAY_KEYS_FILE", "TOOLRELAY_MODELS_FILE"):
        if given.get(name):
            yield f"Mount the file that {name} names into the orchestrator, in docker-compose.yml."
    if toolbox.servers:
        yield "Workers start your MCP servers: install their programs in the Dockerfile."


def _lines(lines: Sequence[str]) -> str:
    return "".join(f"{line}\n" for line in lines)
