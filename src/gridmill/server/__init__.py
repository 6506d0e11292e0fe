"""The daemon that owns all state: a pure core, and the store and sockets around it."""
