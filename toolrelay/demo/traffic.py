"""A trickle of mixed runs, so that the dashboard has something to show."""

import random
import time
from typing import NoReturn

from toolrelay import Client

from .incidents import call_both

CONTEXT = {"customer_id": "C-1", "timezone": "Europe/Paris"}

# Each question, and how often it comes.
_MIX = {
    "What's the weather in London?": 4,
    "Is it raining in Berlin, Cairo and Sydney?": 3,
    "What's the weather in Atlantis?": 1,  # A ToolError.
    "What is 1499 * 0.8?": 3,
    "What is 12 / (3 - 3)?": 1,  # A ToolError.
    "Remind me in 25 minutes.": 2,
    "Where is order ORD-1001?": 4,
    "Where is order ORD-17?": 1,  # Invalid arguments.
    "Build a report on returns.": 2,
    "Track parcel PCL-1.": 4,
    "Track parcel PCL-2.": 2,  # Succeeds on its second attempt.
    "Track parcel PCL-3.": 2,  # Fails.
    "Track parcel PCL-4.": 1,  # Times out.
}
_CARRIER_OUTAGE = ["Track parcel PCL-3."] * 8
"""Enough failures at once for an alert."""


def trickle(client: Client) -> NoReturn:
    """Ask every question, leave one call waiting for approval, then go on at random."""
    for question in [*_MIX, *_CARRIER_OUTAGE]:
        client.start(question, tools=["*"], context=CONTEXT)
    client.start("Please cancel ORD-2001.", tools=["*"], context={"customer_id": "C-2"})
    while True:
        time.sleep(random.uniform(0.5, 3))
        call_both(client)
        (question,) = random.choices(list(_MIX), weights=list(_MIX.values()))
        client.start(question, tools=["*"], context=CONTEXT)
