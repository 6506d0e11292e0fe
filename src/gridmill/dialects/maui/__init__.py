"""Maui's commands, as views of gridmill's scheduler, and its configuration file."""
