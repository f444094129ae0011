from tests.quick.cli.conftest import cli

__all__ = ["cli"]
