"""What labels earn, and what naming by track does. `m2a replay --teach` asks a real server."""
