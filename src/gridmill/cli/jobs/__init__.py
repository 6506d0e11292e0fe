"""The subcommands that check, run, follow and explain a user's jobs."""
