"""PBS Pro's commands, where they differ from Torque's, on which they are built."""
