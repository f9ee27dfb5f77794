"""Compares the wire formats and the translation of requests with Nova's own code."""
