"""The ways to install and start novasched: the demo, systemd, Compose, and the installers."""
