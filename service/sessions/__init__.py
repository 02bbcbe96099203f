"""Sessions as the server holds them: in memory, under a lock, and in step with the store."""
