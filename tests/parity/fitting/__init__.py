"""NUMA and PCI fitting, compared with Nova's own functions on generated cases."""
