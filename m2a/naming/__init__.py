"""A classifier names what a detector tracks.

`votes` holds what each track's crops have said, `crops` chooses and cuts them, and `names` puts the
result into the boxes, counts and events.
"""
