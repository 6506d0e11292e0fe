"""The one link between hosts: ZeroMQ with CURVE, carrying streams.

A host that is not the active server runs a `gateway`, which offers the server's Unix sockets
and carries each connection to them as a stream. So commands and the node's agent are the same
on every host. Only an installation that listens or has joined imports this package.
"""
