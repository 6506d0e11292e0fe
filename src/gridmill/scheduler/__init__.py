"""Which job runs next, and where. Nothing here touches a socket, a clock or a disk."""
