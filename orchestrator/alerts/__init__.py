"""Alerts: their conditions, checking those, and sending what starts and ends."""
