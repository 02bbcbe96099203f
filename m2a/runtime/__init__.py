"""Passes of the model: how work asks for them, and how they are run."""
