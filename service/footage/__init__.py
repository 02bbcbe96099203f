"""The pictures that an operator may look at: each camera's last frame, and frames to review."""
