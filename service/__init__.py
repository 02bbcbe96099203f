"""The server: HTTP in and out, one queue, one worker, storage and metrics."""

import os

# By default an OpenMP thread spins for milliseconds while it waits for its team. Beside one busy
# decoder, that makes a pass several times slower. libgomp reads this when torch is first imported.
if "OMP_WAIT_POLICY" not in os.environ:
    os.environ.setdefault("GOMP_SPINCOUNT", "1000")
