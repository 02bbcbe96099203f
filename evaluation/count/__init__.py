"""`m2a count`: from a recording to its counts, with no server."""
