"""`m2a replay`: score a running server on a benchmark, beside its frozen model."""
