"""`m2a feed`: from video files, folders and cameras to streams."""
