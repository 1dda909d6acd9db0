"""The steps of one run, written once for the DVC stages, `tabfit train` and sweeps."""
