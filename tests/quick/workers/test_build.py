"""The name that a worker gives its code."""

import shutil

import pytest

from toolrelay import ToolrelayError
from toolrelay.workers.build import check_build, default_build

FILES = ("shop/__init__.py", "shop/tools/__init__.py", "shop/tools/orders.py", "shop/lib/tax.py")


def write(folder, name, text="changed = True"):
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    (folder / name).write_text(text)


@pytest.fixture
def project(tmp_path):
    for name in FILES:
        write(tmp_path / "project", name, "")
    return tmp_path / "project"


def build_of(project, module="shop/tools/orders.py"):
    return default_build([project / module])


def test_the_same_code_is_the_same_build_anywhere_and_whichever_module_is_served(project, tmp_path):
    copy = shutil.copytree(project, tmp_path / "elsewhere")
    assert build_of(project) == build_of(copy) == build_of(copy, "shop/tools/__init__.py")


@pytest.mark.parametrize(
    ("name", "is_code"),
    [
        ("shop/tools/orders.py", True),
        ("shop/lib/tax.py", True),
        ("shop/new.py", True),
        ("outside.py", False),
        ("shop/orders.db", False),
        ("shop/__pycache__/orders.py", False),
        ("shop/.cache/x.py", False),
        ("shop/.#orders.py", False),
        ("shop/env/lib/x.py", False),
    ],
)
def test_only_the_packages_source_counts(project, name, is_code):
    write(project, "shop/env/pyvenv.cfg")
    before = build_of(project)
    write(project, name)
    assert (build_of(project) != before) == is_code


@pytest.mark.parametrize(
    ("module", "neighbour_counts"),
    [("app/tools.py", True), ("app/mcp.json", False), ("site-packages/tools.py", False)],
)
def test_a_lone_file(tmp_path, module, neighbour_counts):
    builds = []
    for name, text in ((module, "1"), (module, "2"), (f"{module.partition('/')[0]}/other.py", "")):
        write(tmp_path, name, text)
        builds.append(build_of(tmp_path, module))
    assert len(set(builds)) == 2 + neighbour_counts


def test_links_that_loop_or_lead_nowhere_are_passed_over(project):
    before = build_of(project)
    (project / "shop/again").symlink_to(project / "shop")
    (project / "shop/gone.py").symlink_to(project / "nowhere.py")
    assert build_of(project) == before


@pytest.mark.parametrize("name", ["feature/x", "a b", "-v", "..", "x" * 129, "v1\n", "é"])
def test_a_name_that_would_not_fit_in_a_url_or_a_command_is_refused(name):
    with pytest.raises(ToolrelayError, match="--build or TOOLRELAY_BUILD"):
        check_build(name)


def test_a_commit_a_version_and_an_images_id_are_names():
    for name in ("9dd673b", "1.4.0+local", "sha256:" + "a" * 64):
        assert check_build(name) == name
