"""The users' clients, which go on submitting whatever happens, and what they were answered."""

import itertools
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from harness.ordeal import orders
from harness.users import User

_numbers = itertools.count()


class Receipt(NamedTuple):
    number: int
    order: orders.Order
    user: User
    ids: list[str]
    refusal: str = ""


class Clerk:
    """One user's client on one host."""

    def __init__(self, host, user, log):
        self.user = user
        self.receipts = []
        self.has_room = threading.Event()
        """Cleared while a refusal is to be expected."""
        self.has_room.set()
        self._log = log
        program = Path(__file__).with_name("client.py").read_text()
        self._process = host.popen("python", "-c", program, user=user, text=True, stderr=None)
        self._thread = ThreadPoolExecutor(1)
        self._pending = []

    def hand(self, order):
        """Have an order submitted in its turn: again, under new names, while a disk is full."""
        self._pending.append(self._thread.submit(self._insist, order))

    def submit(self, order):
        """Try once, and return the receipt."""
        number = next(_numbers)
        print(json.dumps(orders.request(number, order, self._log)), file=self._process.stdin)
        self._process.stdin.flush()
        answer = json.loads(self._process.stdout.readline())
        ids, refusal = ([], answer) if isinstance(answer, str) else (answer, "")
        self.receipts.append(Receipt(number, order, self.user, ids, refusal))
        return self.receipts[-1]

    def check(self):
        """Raise whatever has gone wrong with an order."""
        while self._pending and self._pending[0].done():
            self._pending.pop(0).result()

    def is_idle(self):
        self.check()
        return not self._pending

    def close(self):
        self._process.kill()
        self.has_room.set()
        self._thread.shutdown(cancel_futures=True)
        self._process.communicate()

    def _insist(self, order):
        while refusal := self.submit(order).refusal:
            assert "disk" in refusal, refusal
            self.has_room.wait()
