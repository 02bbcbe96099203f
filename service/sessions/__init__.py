"""A session is a stream as the server holds it: in memory, locked, and in step with the store."""
