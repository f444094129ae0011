"""Counts and percentiles for tools, models and queues."""
