"""`python -m service.feed`: from video files, folders and cameras to streams."""
