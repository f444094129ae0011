"""A run's messages: storing them, reading them, and finding a run by them."""
