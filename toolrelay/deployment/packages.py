"""What an image must install: the toolrelay that is running, and the packages that tools import."""

import ast
import base64
import hashlib
import io
import json
import sys
import sysconfig
import zipfile
from collections.abc import Iterable, Iterator
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

# In a checkout, the last two are not inside the first.
_PACKAGES = ("toolrelay", "toolrelay.orchestrator", "toolrelay.workers")
_WHEEL = b"Wheel-Version: 1.0\nGenerator: toolrelay\nRoot-Is-Purelib: true\nTag: py3-none-any\n"


def own_wheel() -> tuple[str, bytes]:
    """The installed toolrelay, packed again. The same files always give the same bytes."""
    installed = metadata.distribution("toolrelay")
    stem = f"toolrelay-{installed.version}"
    files = dict(_own_files())
    files[f"{stem}.dist-info/WHEEL"] = _WHEEL
    about = installed.read_text("METADATA") or installed.read_text("PKG-INFO") or ""
    files[f"{stem}.dist-info/METADATA"] = about.encode()
    scripts = installed.read_text("entry_points.txt") or ""
    files[f"{stem}.dist-info/entry_points.txt"] = scripts.encode()
    record = f"{stem}.dist-info/RECORD"
    lines = [f"{name},sha256={_checksum(data)},{len(data)}\n" for name, data in files.items()]
    files[record] = "".join([*lines, f"{record},,\n"]).encode()

    with zipfile.ZipFile(packed := io.BytesIO(), "w") as wheel:
        for name, data in files.items():
            entry = zipfile.ZipInfo(name)
            entry.external_attr = 0o644 << 16
            wheel.writestr(entry, data, zipfile.ZIP_DEFLATED)
    return f"{stem}-py3-none-any.whl", packed.getvalue()


def _own_files() -> Iterator[tuple[str, bytes]]:
    for package in _PACKAGES:
        spec = find_spec(package)
        assert spec is not None
        assert spec.origin is not None
        folder = Path(spec.origin).parent
        for path in sorted(folder.rglob("*")):
            if path.is_file() and "__pycache__" not in path.parts:
                inside = path.relative_to(folder).as_posix()
                yield f"{package.replace('.', '/')}/{inside}", path.read_bytes()


def _checksum(data: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(data).digest()).decode().rstrip("=")


def own_requirements() -> list[str]:
    """All that toolrelay depends on, at the versions that are installed here."""
    seen: set[tuple[str, str]] = set()
    waiting = [("toolrelay", "")]
    while waiting:
        name, extra = wanted = waiting.pop()
        if wanted not in seen:
            seen.add(wanted)
            for need in map(Requirement, metadata.requires(name) or ()):
                if need.marker is None or need.marker.evaluate({"extra": extra}):
                    waiting += [(canonicalize_name(need.name), e) for e in ("", *need.extras)]
    return _pinned({name for name, _ in seen})


def imported_by(modules: Iterable[str], folder: Path) -> list[str]:
    """The installed packages that these modules are, or that code loaded from `folder` imports."""
    names = {module.partition(".")[0] for module in modules}
    for source in own_code(folder):
        for node in ast.walk(ast.parse(source.read_bytes())):
            if isinstance(node, ast.Import):
                names.update(alias.name.partition(".")[0] for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
                names.add(node.module.partition(".")[0])
    local = {name for name in names if is_own_module(name, folder)}
    providers = metadata.packages_distributions()
    return _pinned({each for name in names - local for each in providers.get(name, ())})


def own_code(folder: Path) -> Iterator[Path]:
    """The files of the loaded modules that are the user's own."""
    for name in list(sys.modules):
        if (file := file_of(name, folder)) and file.suffix == ".py":
            yield file


def is_own_module(name: str, folder: Path) -> bool:
    """Python prefers an installed package to a folder with no `__init__.py`, such as `docker/`."""
    loaded = [module for module in list(sys.modules) if module.partition(".")[0] == name]
    return (folder / name / "__init__.py").is_file() or any(file_of(m, folder) for m in loaded)


def file_of(module: str, folder: Path) -> Path | None:
    """A loaded module's file, if that is in `folder` and not in a virtual environment there."""
    origin = getattr(sys.modules.get(module), "__dict__", {}).get("__file__")
    if not isinstance(origin, str) or module.partition(".")[0] in ("toolrelay", "__main__"):
        return None
    file = Path(origin).resolve()
    libraries = (Path(sysconfig.get_path(kind)).resolve() for kind in ("purelib", "stdlib"))
    is_own = file.is_relative_to(folder) and not any(map(file.is_relative_to, libraries))
    return file if is_own and file.is_file() else None


def _pinned(names: Iterable[str]) -> list[str]:
    others = sorted({canonicalize_name(name) for name in names} - {"toolrelay"})
    return [_requirement(metadata.distribution(name), name) for name in others]


def _requirement(installed: metadata.Distribution, name: str) -> str:
    """What did not come from an index is never asked of one, which may have a namesake."""
    origin = json.loads(installed.read_text("direct_url.json") or "{}")
    url = origin.get("url", "")
    if url and not url.startswith("file:"):
        if vcs := origin.get("vcs_info"):
            url = f"{vcs['vcs']}+{url}@{vcs['commit_id']}"
        folder = origin.get("subdirectory")
        return f"{name} @ {url}" + (f"#subdirectory={folder}" if folder else "")
    # conda records its build folder for packages that the index has too.
    if url and (installed.read_text("INSTALLER") or "").strip() != "conda":
        return f"# {name} was installed from {url}. Install it in the Dockerfile."
    # Without a local version such as `+cpu`, which the usual index does not have.
    return f"{name}=={installed.version.partition('+')[0]}"
