"""The command lines and layouts of other batch systems, as thin layers over one job model."""
