"""Compares the in-memory candidate search with real Placement."""
