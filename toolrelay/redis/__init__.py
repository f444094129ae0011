"""Talking to Redis: connections, Sentinel, the script runner, signals and replicas."""
