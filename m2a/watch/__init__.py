"""Watching: how a camera and its stream are doing, without labels."""
