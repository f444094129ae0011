"""Clients of an orchestrator's HTTP API."""

from .clients import AsyncClient, Client
from .errors import APIError

__all__ = ["APIError", "AsyncClient", "Client"]
