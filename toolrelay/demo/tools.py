"""All the example tools: `toolrelay worker toolrelay.demo.tools`."""

from .calculator import calculate
from .clock import get_time, set_alarm
from .orders import cancel_order, get_order
from .reports import build_report
from .weather import get_weather

__all__ = [
    "build_report",
    "calculate",
    "cancel_order",
    "get_order",
    "get_time",
    "get_weather",
    "set_alarm",
]
