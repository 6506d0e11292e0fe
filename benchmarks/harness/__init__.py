"""Measure gridmill and its peers with the same code. ../README.md gives the method.

As root, `plan` lists the trials, `runner` gives each a fresh installation and `report` compares
the results. Inside an installation, as an ordinary user, `worker` applies one of the `measures`
to one of the `systems`. That side runs on the distribution's Python: standard library only.
"""
