"""A module that makes random generators, and opens connections and a file, as it is imported."""

import copy
import http.client
import os
import random
from pathlib import Path
from types import SimpleNamespace

import httpx2
import numpy

from toolrelay import tool


class Dice(random.Random):
    pass


def in_a_closure():
    hidden = random.Random()
    return lambda: hidden.random()


def seeded_later():
    generator = random.Random()
    generator.seed(7)
    return generator


voucher = random.Random()
chosen = random.Random(7)
shop = SimpleNamespace(tills=[{"dice": numpy.random.default_rng()}])
sequence = numpy.random.SeedSequence()
parent = numpy.random.default_rng()
legacy = numpy.random.RandomState()
legacy.normal()
UNSEEDED = {
    "a module's own": voucher.random,
    "a subclass": Dice().random,
    "in a closure": in_a_closure(),
    "a copy": copy.deepcopy(voucher).random,
    "numpy's, nested": lambda: shop.tills[0]["dice"].random(),
    "numpy's legacy": legacy.normal,
    "another algorithm": numpy.random.Generator(numpy.random.Philox()).random,
    "spawned at import": numpy.random.default_rng().spawn(1)[0].random,
    "spawned in a call": lambda: parent.spawn(1)[0].random(),
    "from a sequence": lambda: numpy.random.default_rng(sequence.spawn(1)[0]).random(),
}
SEEDED = {
    "at once": chosen.random,
    "with 0": random.Random(0).random,
    "later": seeded_later().random,
    "numpy's": numpy.random.default_rng(7).random,
    "numpy's, with 128 bits": numpy.random.default_rng(2**127 + 7).random,
    "numpy's legacy": numpy.random.RandomState(7).random,
}

pool = httpx2.Client(base_url=f"http://127.0.0.1:{os.environ['PORT_TELLER']}", trust_env=False)
port_at_import = pool.get("/").text
bare = http.client.HTTPConnection("127.0.0.1", int(os.environ["PORT_TELLER"]))
bare.connect()
source = Path(__file__).open("rb", 0)  # noqa: SIM115
source.read(3)


@tool
def draw() -> list[dict]:
    """Draw from each generator."""
    return [{name: each() for name, each in kind.items()} for kind in (UNSEEDED, SEEDED)]


@tool
def ask_pool() -> list[str]:
    """Say which connection the pool used at import, and which it uses now."""
    return [port_at_import, pool.get("/").text]


@tool
def ask_bare() -> str:
    """Use a connection that nothing opens again."""
    bare.request("GET", "/")
    return bare.getresponse().read().decode()


@tool
def read_on() -> bytes:
    """Read from a file that was opened at import."""
    return source.read(8)
