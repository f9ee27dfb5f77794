"""The benchmarks that need real services. `scripts/bench` runs them."""
