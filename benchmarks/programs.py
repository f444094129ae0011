"""The peers' servers, fetched once from conda-forge into the user's cache."""

import asyncio
import platform
import shutil
import sys
from pathlib import Path

from platformdirs import user_cache_path

from .workload import BenchmarkError

TEMPORAL = ("temporalio-cli", "1.7.0")
POSTGRESQL = ("postgresql", "18.6")


def installed(package: str, version: str) -> Path:
    """The prefix that holds this package."""
    home = user_cache_path("toolrelay") / f"{package}-{version}-{platform.machine()}"
    prefix, complete = home / "prefix", home / "complete"
    if not complete.exists():
        print(f"Fetching {package} {version} from conda-forge into {home}.", file=sys.stderr)
        shutil.rmtree(home, ignore_errors=True)
        try:
            asyncio.run(_install(f"{package} =={version}", prefix, home / "downloads"))
        except Exception as error:  # rattler's errors have no common base.
            raise BenchmarkError(f"Fetching {package} from conda-forge failed: {error}") from None
        shutil.rmtree(home / "downloads" / "index")
        complete.touch()
    return prefix


def install_again(prefix: Path, elsewhere: Path) -> None:
    """Put what `installed` gave in a second place. A copy would still point at the first."""
    import rattler

    records = [rattler.PrefixRecord.from_path(path) for path in prefix.glob("conda-meta/*.json")]
    packages = prefix.parent / "downloads" / "packages"
    asyncio.run(rattler.install([*records], elsewhere, cache_dir=packages, show_progress=False))


async def _install(spec: str, prefix: Path, downloads: Path) -> None:
    import rattler

    records = await rattler.solve(
        ["conda-forge"],
        [spec],
        gateway=rattler.Gateway(cache_dir=downloads / "index"),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(records, prefix, cache_dir=downloads / "packages", show_progress=False)
