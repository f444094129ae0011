"""Gives each prefork child random numbers of its own, except where the user chose the seed.

A generator does not remember where its seed came from, so that is noted as modules are imported.
"""

import gc
import random
import secrets
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from weakref import WeakValueDictionary

_NUMPY_SEEDING = "numpy.random.bit_generator"

_unseeded: WeakValueDictionary[int, random.Random] = WeakValueDictionary()
_unseeded_numpy: dict[int, Any] = {}


@contextmanager
def noting_seeds() -> Iterator[None]:
    """Finds the generators that are made meanwhile with no seed, wherever they are kept."""
    seed, setstate, randbits = random.Random.seed, random.Random.setstate, secrets.randbits
    drawn: set[int] = set()

    def noting_seed(self: random.Random, a: Any = None, version: int = 2) -> None:
        seed(self, a, version)
        _note(self, unseeded=a is None)

    def noting_setstate(self: random.Random, state: Any) -> None:
        others = (other for other in list(_unseeded.values()) if other is not self)
        is_copy = any(other.getstate() == state for other in others)
        setstate(self, state)
        _note(self, unseeded=is_copy)

    def noting_randbits(bits: int) -> int:
        """numpy calls this for a generator that is given no seed."""
        value = randbits(bits)
        if watching and bits >= 128:
            drawn.add(value)
        return value

    watching = True
    with ExitStack() as undo:
        for owner, name, noting in (
            (random.Random, "seed", noting_seed),
            (random.Random, "setstate", noting_setstate),
            (secrets, "randbits", noting_randbits),
            (sys.modules.get(_NUMPY_SEEDING), "randbits", noting_randbits),
        ):
            if hasattr(owner, name):
                undo.callback(setattr, owner, name, getattr(owner, name))
                setattr(owner, name, noting)
        yield
    watching = False  # A module that was imported meanwhile may have kept the function.
    if drawn and "numpy.random" in sys.modules:
        kinds = _numpy_kinds()
        # By `type`, because `isinstance` would wake a lazy proxy such as Django's settings.
        for each in gc.get_objects():
            if issubclass(type(each), kinds) and _entropy(each) in drawn:
                _unseeded_numpy[id(each)] = each


def reseed() -> None:
    """Call this in the child. Python reseeds the functions of `random` itself."""
    for generator in list(_unseeded.values()):
        random.Random.seed(generator)
    if torch := sys.modules.get("torch"):
        torch.default_generator.seed()
    if numpy_random := sys.modules.get("numpy.random"):
        numpy_random.seed()
        for each in _unseeded_numpy.values():
            if isinstance(each, numpy_random.SeedSequence):
                type(each).__init__(each, pool_size=each.pool_size)
            elif isinstance(each, numpy_random.BitGenerator):
                each.__setstate__(type(each)().__getstate__())
            elif isinstance(each, numpy_random.RandomState):  # It keeps a spare normal number.
                each.set_state({**each.get_state(legacy=False), "has_gauss": 0})


def repeats_in_each_child(value: object) -> bool:
    if issubclass(type(value), random.Random):
        return not (issubclass(type(value), random.SystemRandom) or id(value) in _unseeded)
    return issubclass(type(value), _numpy_kinds()) and id(value) not in _unseeded_numpy


def _note(generator: random.Random, *, unseeded: bool) -> None:
    if unseeded:
        _unseeded[id(generator)] = generator
    else:
        _unseeded.pop(id(generator), None)


def _numpy_kinds() -> tuple[type, ...]:
    names = ("Generator", "RandomState", "BitGenerator", "SeedSequence")
    module = sys.modules.get("numpy.random")
    return tuple(getattr(module, name) for name in names) if module else ()


def _entropy(generator: Any) -> int | None:
    for inner in ("bit_generator", "_bit_generator", "seed_seq"):
        generator = getattr(generator, inner, generator)
    entropy = getattr(generator, "entropy", None)
    return entropy if isinstance(entropy, int) else None
