"""Tools for the tests that follow a server's habits through the whole loop."""

from pydantic import BaseModel

from toolrelay import tool


class Place(BaseModel):
    city: str


@tool
async def find(d: int = 0, items: list[int] | None = None, label: str = "") -> str:
    """Find something."""
    return repr((d, items, label))


@tool
def visit(start: Place, end: Place) -> str:
    """Plan a trip."""
    return f"{start.city} to {end.city}"


@tool(approval=True)
def buy() -> str:
    """Buy something."""
    return "Bought."


@tool
def get_weather(city: str) -> dict:
    """Get the temperature in a city."""
    return {"city": city, "degrees": 17}
