"""A site's configuration in Torque's words: the language of `qmgr`, and the nodes file."""
