"""Compares novasched with the real Nova and Placement. See `docs/parity.md`."""
