"""A tool's parameters: their JSON Schema, and checking arguments against it."""
