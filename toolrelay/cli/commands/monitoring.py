"""The commands that say what has gone wrong: `errors` and `alerts`."""

from typing import Annotated

import typer

from ..connecting import connect
from .options import AsJSON, Limit, Since
from .reading import hint_if_unknown, report_checks


def errors(
    group_id: Annotated[
        str | None, typer.Argument(metavar="ID", help="Show this group, and its latest call.")
    ] = None,
    tool: Annotated[str | None, typer.Option(metavar="NAME", help="Only this tool's.")] = None,
    since: Since = None,
    limit: Limit = 20,
    as_json: AsJSON = False,
) -> None:
    """List failed calls by cause, the most recently seen first, or show one group."""
    from ..render.monitoring import print_error_groups
    from ..render.text import make_console, print_json

    if group_id is not None:
        if tool or since:
            raise typer.BadParameter("--tool and --since have no effect with a group's id.")
        return _show_group(group_id, as_json=as_json)
    with connect() as client:
        groups = client.error_groups(tool=tool, since=since, limit=limit)
        if tool and not (groups or as_json):
            hint_if_unknown(client, tool)
    return print_json({"groups": groups}) if as_json else print_error_groups(make_console(), groups)


def _show_group(group_id: str, *, as_json: bool) -> None:
    from ...client import APIError
    from ..render.monitoring import print_error_group
    from ..render.text import make_console, print_json

    with connect() as client:
        group = client.get_error_group(group_id)
        if as_json:
            return print_json(group)
        try:
            example = client.get_call(group.call_id)
        except APIError as error:
            if error.status != 404:
                raise
            example = None
    return print_error_group(make_console(), group, example)


def alerts(
    test: Annotated[
        bool, typer.Option("--test", help="Send a test to each of TOOLRELAY_ALERT_URLS.")
    ] = False,
    as_json: AsJSON = False,
) -> None:
    """List the alerts that are firing, and those that ended lately."""
    from ..render.monitoring import print_alerts
    from ..render.text import make_console, print_json

    with connect() as client:
        if test:
            report_checks(client.send_test_alert(), as_json=as_json)
        found = client.alerts()
    return print_json({"alerts": found}) if as_json else print_alerts(make_console(), found)
