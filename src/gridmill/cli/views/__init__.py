"""The subcommands that show the whole cluster."""
