"""Turning a request's body into a run: checking it, and finding what it goes on from."""
