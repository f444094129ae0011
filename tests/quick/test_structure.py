"""Which code may import which, and what is public."""

import ast
import inspect
import tomllib
from collections import Counter
from graphlib import TopologicalSorter
from importlib.util import resolve_name
from itertools import takewhile
from operator import eq

import pytest

import toolrelay
import toolrelay.testing
from tests.paths import ROOT
from toolrelay.config.settings import Settings
from toolrelay.orchestrator.service.caller import Caller
from toolrelay.orchestrator.service.errors import Forbidden
from toolrelay.orchestrator.service.service import Service

PACKAGES = {
    "toolrelay": "toolrelay",
    "orchestrator": "toolrelay.orchestrator",
    "workers": "toolrelay.workers",
}


def imports(path):
    """The dotted name of everything that a file imports absolutely."""
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level < len(path.relative_to(ROOT).parts), f"{path} leaves its folder"
            if node.level == 0:
                yield from (f"{node.module}.{alias.name}" for alias in node.names)


def within(name, *packages):
    return any(f"{name}.".startswith(f"{package}.") for package in packages)


@pytest.mark.parametrize("folder", PACKAGES)
def test_nothing_imports_the_orchestrator_or_the_workers(folder):
    banned = ("orchestrator", "workers", "toolrelay.orchestrator", "toolrelay.workers")
    files = list((ROOT / folder).rglob("*.py"))
    assert files
    assert [(f, name) for f in files for name in imports(f) if within(name, *banned)] == []


def orchestrator_imports(folder):
    """Each file under orchestrator/FOLDER with each name that it imports, relative ones too."""
    files = list((ROOT / "orchestrator" / folder).rglob("*.py"))
    assert files
    for path in files:
        package = ".".join(["toolrelay", *path.parent.relative_to(ROOT).parts])
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                yield from ((path.name, alias.name) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                module = resolve_name("." * node.level + (node.module or ""), package)
                yield from ((path.name, f"{module}.{alias.name}") for alias in node.names)


def sibling_imports():
    """Each pair of folders with one parent, of which the first imports the second."""
    for folder, top in PACKAGES.items():
        folders = {
            (*top.split("."), *path.parent.relative_to(ROOT / folder).parts)
            for path in (ROOT / folder).rglob("__init__.py")
        }
        for path in (ROOT / folder).rglob("*.py"):
            own = (*top.split("."), *path.parent.relative_to(ROOT / folder).parts)
            for node in ast.walk(ast.parse(path.read_text())):
                if isinstance(node, ast.ImportFrom):
                    module = resolve_name("." * node.level + (node.module or ""), ".".join(own))
                    theirs = (*module.split("."), node.names[0].name)
                    depth = 1 + len(list(takewhile(bool, map(eq, own, theirs))))
                    if depth <= len(own) and theirs[:depth] in folders:
                        yield ".".join(own[:depth]), ".".join(theirs[:depth])


def test_folders_import_each_other_in_one_direction_only():
    graph = TopologicalSorter()
    for importer, imported in sibling_imports():
        graph.add(importer, imported)
    order = list(graph.static_order())  # It raises at a cycle, and names it.
    assert order.index("toolrelay.redis") < order.index("toolrelay.ledger")


def test_no_folder_has_many_loose_modules():
    files = [path for top in PACKAGES for path in (ROOT / top).rglob("[a-z]*.*")]
    sizes = Counter(path.parent for path in files if path.suffix in {".py", ".lua"})
    assert [folder for folder, size in sizes.items() if size > 22] == []


def in_orchestrator(*folders):
    return [f"toolrelay.orchestrator.{folder}" for folder in folders]


FRONT_ENDS = {"http.api", "http.chat", "http.mcp", "http.dashboard"}
MAY_NOT_IMPORT = {
    "http": [
        "toolrelay.ledger",
        "toolrelay.history",
        "toolrelay.store.base",
        "toolrelay.redis",
        "redis",
        "celery",
        "kombu",
        *in_orchestrator("engine", "telemetry", "main"),
    ],
    "service": ["fastapi", "starlette", *in_orchestrator("http", "main")],
    "engine": in_orchestrator("service", "http", "main"),
    "providers": in_orchestrator("engine", "service", "http", "main"),
    "telemetry": in_orchestrator("engine", "service", "http", "main"),
    "http.auth": in_orchestrator(*FRONT_ENDS),
    **{name: in_orchestrator(*FRONT_ENDS - {name}) for name in sorted(FRONT_ENDS)},
}


@pytest.mark.parametrize("layer", MAY_NOT_IMPORT)
def test_the_orchestrators_layers_import_only_downwards(layer):
    found = orchestrator_imports(layer.replace(".", "/"))
    crossings = {(file, name) for file, name in found if within(name, *MAY_NOT_IMPORT[layer])}
    assert crossings == set()


def test_http_reaches_for_no_private_attribute_of_the_service():
    for path in (ROOT / "orchestrator/http").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Attribute) and node.attr[0] == "_" and node.attr[1] != "_":
                assert ast.unparse(node.value) == "self", f"{path}:{node.lineno}"


def test_the_service_shows_only_methods_that_check_their_callers_scopes():
    storage = object()
    service = Service(Settings(), storage, storage, storage, storage)
    nobody = Caller(name="nobody", tenant="shop", scopes=frozenset())
    public = {
        f"{part_name}.{name}": member
        for part_name, part in vars(service).items()
        for name, member in inspect.getmembers(part)
        if not name.startswith("_")
    }
    assert storage not in vars(service).values()
    del public["fleet.is_ready"]  # For /readyz, which needs no key.
    del public["completions.complete_by_token"]  # The token is its key.
    assert "calls.approve" in public
    for method in public.values():
        with pytest.raises(Forbidden):
            method(nobody)


def test_only_the_ledger_and_its_connections_know_a_redis_key():
    files = [path for folder in PACKAGES for path in (ROOT / folder).rglob("*.py")]
    spelling = {path.relative_to(ROOT).parts[1] for path in files if '"tr:' in path.read_text()}
    assert spelling == {"ledger", "redis"}


@pytest.mark.parametrize("folder", ["examples", "benchmarks"])
def test_examples_and_benchmarks_use_only_public_names(folder):
    public = {"toolrelay", "toolrelay.testing"}
    public |= {f"{m.__name__}.{name}" for m in (toolrelay, toolrelay.testing) for name in m.__all__}
    # The benchmark's peers must ask the model as toolrelay does, so they borrow its endpoint.
    files = set((ROOT / folder).rglob("*.py")) - {ROOT / "benchmarks/systems/agent.py"}
    used = {name for path in files for name in imports(path)}
    assert used
    assert {name for name in used if within(name, "toolrelay")} <= public


def test_the_client_has_toolrelays_version_and_bounds():
    whole, client = (
        tomllib.loads((ROOT / folder / "pyproject.toml").read_text())["project"]
        for folder in (".", "client")
    )
    assert client["version"] == whole["version"]
    assert set(client["dependencies"]) < set(whole["dependencies"])


def test_the_wheel_lists_every_package():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    found = [
        ".".join([package, *path.parent.relative_to(ROOT / folder).parts])
        for folder, package in PACKAGES.items()
        for path in (ROOT / folder).rglob("__init__.py")
    ]
    assert sorted(listed) == sorted(found)


@pytest.mark.parametrize("module", [toolrelay, toolrelay.testing])
def test_every_public_name_exists(module):
    assert [getattr(module, name).__name__ for name in module.__all__] == module.__all__
