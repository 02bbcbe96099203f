"""Backends: what runs a network on a batch, with a stream's parameters."""
