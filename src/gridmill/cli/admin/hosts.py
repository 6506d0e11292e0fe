"""`gridmill token`, `revoke` and `lost`."""

from argparse import Namespace

from gridmill.client import Client


def token(arguments: Namespace) -> int:
    with Client() as client:
        if arguments.new_key:
            client.replace_key()
        print(client.token(arguments.expires))
    return 0


def revoke(arguments: Namespace) -> int:
    with Client() as client:
        client.revoke(arguments.hosts)
    print(f'revoked; to remove the node as well: qmgr -c "delete node {",".join(arguments.hosts)}"')
    return 0


def lost(arguments: Namespace) -> int:
    with Client() as client:
        client.declare_lost(arguments.nodes)
    print("given up: rerunnable jobs are queued again, and the others have ended")
    return 0
