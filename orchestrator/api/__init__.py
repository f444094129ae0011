"""The HTTP API. `app.py` puts it together."""
