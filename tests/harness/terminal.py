"""A command on a pseudo-terminal, with the test as its user."""

import codecs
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
        self._decode = codecs.getincrementaldecoder("utf-8")("replace").decode
        self.resize(*size)
        # A job is to have neither the real home's profiles nor its history.
        own_home = ["-v", f"HOME={cluster.work}"] * (name != "gridmill")
        self.process = cluster.popen(
            name,
            *own_home,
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

    def shows(self, pattern):
        """Return the first match, if there is one yet, in what has been shown since the last."""
        while select.select([self._master], [], [], 0)[0]:
            self._unread += self._decode(os.read(self._master, 65_536))
        if found := re.search(pattern, self._unread):
            self._unread = self._unread[found.end() :]
        return found

    def expect(self, pattern):
        try:
            return eventually(lambda: self.shows(pattern))
        except AssertionError:
            raise AssertionError(f"no {pattern!r} in {self._unread!r}") from None

    def answer_to(self, words):
        """Have the shell echo something, and return that."""
        self.type(f'echo "<""<{words}>"">"\r')
        return self.expect("<<(.*?)>>")[1]

    def hang_up(self):
        with suppress(TypeError):
            os.close(self._master)
        self._master = None
