"""What docs/security.md promises, tried on a worker among real services."""
