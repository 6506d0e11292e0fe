"""What users type: the `gridmill` command, and the relay behind `qsub` and its kin."""
