"""A worker's sessions. The ledger says which it should have, and when each is to close.

`keeper.py` follows that on the control loop. A session lives in a tools' runtime, with `held.py`
and `job.py`. Under prefork that runtime is in a process of the session's own: see `forked.py`.
"""
