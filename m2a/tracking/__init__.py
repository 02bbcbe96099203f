"""Following a detector's boxes through time, and counting them at lines and zones."""
