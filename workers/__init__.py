"""The Celery worker. It has three parts, so that none can hold up another:

- Celery's own thread takes messages (`intake`, `broker`);
- the control loop, on the main thread, does all ledger I/O and keeps the clocks (`worker`,
  `attempt`, `leases`);
- a pool runs the user's code (`job`, `runtime`): in this process (`async_pool`), or in Celery's
  child processes (`prefork`, `child`).
"""
