"""A command on a pseudo-terminal, with the test as its user."""

import fcntl
import os
import re
import select
import struct
import termios
from contextlib import suppress

from harness.waiting import eventually


class Terminal:
    def __init__(self, cluster, name, *arguments, size=(30, 100), env=None, **options):
        self._master, self.slave = os.openpty()
        self._unread = ""
        self.resize(*size)
        self.process = cluster.popen(
            name,
            *["-v", f"HOME={cluster.work}"],  # Not the real one's profiles, nor its history.
            *arguments,
            env={"TERM": "vt220"} | (env or {}),
            prefix=["setsid", "--ctty"],
            **dict.fromkeys(["stdin", "stdout", "stderr"], self.slave) | options,
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        self.hang_up()
        os.close(self.slave)

    def resize(self, rows, columns):
        fcntl.ioctl(self._master, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))

    def type(self, keys):
        os.write(self._master, keys.encode())

    def expect(self, pattern):
        """Return the first match in what has been shown since the last."""

        def search():
            while select.select([self._master], [], [], 0)[0]:
                self._unread += os.read(self._master, 65_536).decode(errors="replace")
            return re.search(pattern, self._unread)

        try:
            found = eventually(search)
        except AssertionError:
            raise AssertionError(f"no {pattern!r} in {self._unread!r}") from None
        self._unread = self._unread[found.end() :]
        return found

    def answer_to(self, words):
        """Have the shell echo something, and return that."""
        self.type(f'echo "<""<{words}>"">"\r')
        return self.expect("<<(.*?)>>")[1]

    def hang_up(self):
        with suppress(TypeError):
            os.close(self._master)
        self._master = None
