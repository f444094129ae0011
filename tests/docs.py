"""The manual, for tests that run its code or hold it against the product."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[1]


def read_page(name):
    return (ROOT / name).read_text()


def python_blocks(name):
    return re.findall(r"```python\n(.*?)```", read_page(name), re.DOTALL)
