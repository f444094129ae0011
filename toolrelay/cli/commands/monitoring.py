"""The commands that say what has gone wrong: `errors` and `alerts`."""

from typing import Annotated

import typer

from ..connecting import connect
from .options import AsJSON, Limit, Since
from .reading import report_checks


def errors(
    tool: Annotated[str | None, typer.Option(metavar="NAME", help="Only this tool's.")] = None,
    since: Since = None,
    limit: Limit = 20,
    as_json: AsJSON = False,
) -> None:
    """List failed calls by cause, the most recently seen first."""
    from ..render.monitoring import print_error_groups
    from ..render.text import make_console, print_json

    with connect() as client:
        groups = client.error_groups(tool=tool, since=since, limit=limit)
    return print_json({"groups": groups}) if as_json else print_error_groups(make_console(), groups)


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
