"""An async lookup with a choice of values. A real one would await a weather service here."""

from dataclasses import dataclass
from typing import Literal

from toolrelay import ToolError, tool

_SAMPLES = {
    "Berlin": (14, "overcast"),
    "Cairo": (31, "sunny"),
    "London": (12, "light rain"),
    "New York": (17, "windy"),
    "Paris": (18, "partly cloudy"),
    "San Francisco": (15, "foggy"),
    "Sydney": (24, "sunny"),
    "Tokyo": (21, "clear"),
}


@dataclass
class Weather:
    city: str
    temperature: int
    unit: str
    conditions: str
    source: str = "sample data, not a real forecast"


@tool(idempotent=True, timeout=30)
async def get_weather(city: str, unit: Literal["celsius", "fahrenheit"] = "celsius") -> Weather:
    """Get the weather in a city. This is sample data, so tell the user that it is.

    Args:
        city: Its name in English, such as Paris.
    """
    name = city.partition(",")[0].strip().title()
    if name not in _SAMPLES:
        raise ToolError(f"There is sample weather only for {', '.join(_SAMPLES)}.")
    celsius, conditions = _SAMPLES[name]
    temperature = celsius if unit == "celsius" else round(celsius * 9 / 5 + 32)
    return Weather(name, temperature, unit, conditions)
