"""Private instances of the services that novasched works with, for tests, benchmarks and demos.

Everything listens on free loopback ports and keeps its files and logs under `.run/`.
`process` and `rabbit` need only the standard library; the rest needs `tests/requirements.txt`.
"""
