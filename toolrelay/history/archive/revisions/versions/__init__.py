"""A revision may only add, since the release before it keeps running during a deploy."""
