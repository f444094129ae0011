"""The commands that move files."""

from pathlib import Path
from typing import Annotated

import typer

from ..connecting import connect
from .options import AsJSON, Customer


def upload(
    path: Annotated[Path, typer.Argument(metavar="FILE", help="The file's path.")],
    customer: Customer = None,
    as_json: AsJSON = False,
) -> None:
    """Upload a file for a run to take, and print its id."""
    from ..render.text import print_json

    with connect() as client:
        file = client.upload_file(path, customer=customer)
    return print_json(file) if as_json else print(file.id)


def download(
    id: Annotated[str, typer.Argument(metavar="ID", help="A file's id, or a run's or a call's.")],
    to: Annotated[
        Path, typer.Option(metavar="PATH", help="A folder, or one file's path.")
    ] = Path(),
    as_json: AsJSON = False,
) -> None:
    """Save a file, or all the files that a run or a call returned."""
    from ...display import inert
    from ...errors import ToolrelayError
    from ..render.text import print_json

    with connect() as client:
        ids = [id]
        if id.startswith("run_"):
            calls = [client.get_call(id)] if "." in id else client.get_run(id).calls
            ids = list(dict.fromkeys(file.id for call in calls for file in call.files))
        if not ids:
            raise ToolrelayError(f"{id} has returned no file.")
        if len(ids) > 1 and not to.is_dir():
            raise ToolrelayError(
                f"{id} has {len(ids)} files, so --to must be a folder that exists."
            )
        saved = [str(client.download_file(file_id, to=to)) for file_id in ids]
    return print_json({"saved": saved}) if as_json else print(*map(inert, saved), sep="\n")
