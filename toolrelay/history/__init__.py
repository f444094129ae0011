"""What spans Redis, SQL and the store: archiving, reading either, usage, audit and erasure."""
