"""The Celery worker. It has four parts, so that none can hold up another:

- Celery's own thread answers its commands, and runs its prefork pool (`celery/`);
- the control loop, on the main thread, takes each attempt from its message to its report
  (`worker.py`, `attempt/`);
- a pool runs the user's code, in this process or in child processes (`pools/`);
- a companion process renews the leases (`leases/`).
"""
