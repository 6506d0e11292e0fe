"""Torque's commands, options, layouts, configuration and job environment."""
