"""Running the whole system on one machine, for `demo`, `dev` and tests."""
