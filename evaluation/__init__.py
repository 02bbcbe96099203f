"""Scoring a running server by replaying labelled streams to it over HTTP."""
