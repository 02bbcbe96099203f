"""The frozen model, as the method that every other is measured against."""

from m2a.methods.base import Method


class Source(Method):
    adapts = False
