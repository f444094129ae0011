"""A store and an archive that need nothing to be set up."""

from pathlib import Path
from urllib.parse import quote


def database_in(folder: Path) -> dict[str, str]:
    """The setting for a SQLite database inside this folder."""
    return {"TOOLRELAY_DATABASE_URL": f"sqlite:///{quote(str(folder.absolute() / 'archive.db'))}"}


def storage_in(folder: Path) -> dict[str, str]:
    """The settings for a store and a SQLite database inside this folder."""
    return {"TOOLRELAY_STORE_URL": (folder.absolute() / "store").as_uri(), **database_in(folder)}
