"""Grid Engine's commands, as a thin layer over the one job model."""
