"""The server: HTTP in and out, one queue, one worker, storage and metrics."""
