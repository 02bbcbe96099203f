"""The cameras that the server reads itself, each in a process of its own."""
