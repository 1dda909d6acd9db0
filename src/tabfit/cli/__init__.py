"""The `tabfit` command. Each subcommand is a module that loads only when it is called."""
