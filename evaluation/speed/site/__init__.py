"""What a site of cameras costs: its CPU time, and its memory over an hour."""
