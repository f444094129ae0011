"""Deploying with Docker Compose: `toolrelay init`, `deploy` and `scale`. They run on the host."""
