"""novasched in the place of nova-scheduler, among real Nova, Placement and Keystone."""
