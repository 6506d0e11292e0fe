"""How the processes of an installation find each other, and what they say.

What is said
    api, overview   by clients and the server
    node, files     by the server, nodes and couriers
    sessions        by a command and a shepherd, about tasks and terminals
    broker, site    by a server to its broker, and by a broker to a site
How it travels
    dial, munge     from a client, which imports next to nothing
    frames          as typed messages: on a `channel` without asyncio, or an `exchange` with it
    network         between hosts, each at an `address`
Where things are
    locate, home    the installation's folder, with its `sockets`, `locks`, `logs` and `reserve`
    durable, paths  writing files whole, and using those that others could change
    mounts          the file systems that they are on
What processes share
    process, stopping, systemd        starting and stopping daemons
    programs                          running the site's own programs
    accounts, exemptible, outputs     looking up users, programs and a job's output
    tasks, threads, waiters, splice   small tools for asyncio
"""
