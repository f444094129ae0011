"""Mends a request that a server has refused, and remembers what worked.

`table.py` lists the refusals that can be mended, and `rewrites.py` makes the changes.
"""
