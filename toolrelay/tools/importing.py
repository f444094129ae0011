"""Importing the user's module, by dotted name or by path."""

import importlib
import importlib.util
import sys
import traceback
from pathlib import Path
from types import ModuleType

from ..errors import ToolDefinitionError, ToolrelayError
from ..jsontext import digest


def import_tools_module(target: str) -> ModuleType:
    """Raises `ToolrelayError`. If the module itself raised, that exception is the cause."""
    is_path = target.endswith(".py") or "/" in target
    path = Path(target).resolve()
    file = path / "__init__.py" if path.is_dir() else path
    if is_path and not (file.is_file() and file.suffix == ".py"):
        raise ToolrelayError(f"There is no Python file at {file}. Check the path.")
    if not is_path and not all(target.split(".")):
        raise ToolrelayError(f"{target!r} is not a module. Give a dotted name or a .py file.")
    try:
        if is_path:
            return _import_file(file)
        _search_first(Path.cwd())
        return importlib.import_module(target)
    except ToolDefinitionError as error:
        raise ToolDefinitionError(f"{_place(error)}{error}") from None
    except (Exception, SystemExit) as error:
        if isinstance(error, ModuleNotFoundError) and f"{target}.".startswith(f"{error.name}."):
            raise ToolrelayError(
                f"There is no module {target} in {Path.cwd()} or among the installed packages. "
                "Give a dotted name or the path of a .py file."
            ) from None
        raise ToolrelayError(
            f"Importing {target} raised {type(error).__name__}: {error}"
        ) from error


def _import_file(file: Path) -> ModuleType:
    """Under the name that its siblings would import it by, so that it is not run twice."""
    home = file.parent if file.name == "__init__.py" else file.with_suffix("")
    top = home
    while (top.parent / "__init__.py").is_file() and top.parent.name.isidentifier():
        top = top.parent
    _search_first(top.parent)
    if str(home.parent) not in sys.path:
        sys.path.append(str(home.parent))

    parts = home.relative_to(top.parent).parts
    if "." not in home.name and _is_importable(top):
        return importlib.import_module(".".join(parts))

    # The name is taken, as by the standard library for a calendar.py.
    name = f"{home.name.replace('.', '_')}_{digest(str(file))[:8]}"
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, file)
        assert spec is not None
        assert spec.loader is not None
        sys.modules[name] = module = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(module)
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]


def _is_importable(top: Path) -> bool:
    """Whether importing this file or package by its name would find it, and not another."""
    try:
        spec = importlib.util.find_spec(top.name)
    except ValueError:  # Imported already and without a spec, as `__main__` may be.
        return False
    origin = Path(spec.origin).resolve() if spec and spec.origin else None
    return origin in (top / "__init__.py", top.with_name(f"{top.name}.py"))


def _search_first(folder: Path) -> None:
    if str(folder) not in sys.path:
        sys.path.insert(0, str(folder))
    importlib.invalidate_caches()


def _place(error: Exception) -> str:
    """The author's line, which is all of the traceback that a wrong definition needs."""
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        if Path(__file__).parent not in Path(frame.filename).parents and frame.filename[0] != "<":
            return f"{frame.filename}:{frame.lineno}: "
    return ""
