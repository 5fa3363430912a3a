"""Networks, as plain modules. Imports nothing else from wrlib."""
