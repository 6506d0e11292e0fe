"""The classic commands that need more than the relay: tasks, terminals and an editor."""
