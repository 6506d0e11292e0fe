"""A server cut down to its store: it waits for the lock, then commits a job after another.

It prints `waiting`, `won EPOCH`, the number of each job once it is committed, and `lost REASON`.
With `halfway`, it stops itself in the middle of its second commit.
"""

import os
import signal
import sys
import time
from contextlib import suppress

from gridmill.server.store import StoreError
from gridmill.server.store.postgres import Election
from stores.support import SITE, commit, job


def say(*words):
    os.write(sys.stdout.fileno(), " ".join(map(str, words)).encode() + b"\n")


def give_up(reason):
    say("lost", reason)
    os._exit(0)


class Stopping(dict):
    """Blobs whose last row stops the process as the driver reads it, with the rest sent."""

    class Row(tuple):
        def __len__(self):
            os.kill(os.getpid(), signal.SIGSTOP)
            return super().__len__()

    def items(self):
        return [*super().items(), self.Row((b"last", b""))]


def main(url, manner=""):
    election, store = Election(url, give_up), None
    while store is None:
        with suppress(StoreError):
            store = election.win(SITE)
        if store is None:
            say("waiting")
            time.sleep(0.1)
    say("won", store.epoch)
    first = store.next_number()
    for number in range(first, sys.maxsize):
        stops = manner == "halfway" and number > first
        blobs = Stopping({b"large": bytes(100_000)}) if stops else {}
        commit(store, job(number, name=str(store.epoch)), next_number=number + 1, blobs=blobs)
        say(number)
        time.sleep(0.005)


if __name__ == "__main__":
    main(*sys.argv[1:])
