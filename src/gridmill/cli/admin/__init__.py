"""The subcommands with which an administrator starts, joins, configures and saves a site."""
