"""A stand-in for the broker, which makes each call to a site by itself."""

import asyncio
import os
import pwd
from collections import Counter, defaultdict
from contextlib import aclosing

from gridmill.broker.sites import Sites
from gridmill.model.attempt import Attempt, InputFile, Program, Submitter, Work, new_digest

MYSELF = Submitter(os.geteuid(), pwd.getpwuid(os.geteuid()).pw_name)


class Sender:
    def __init__(self, home, site=""):
        self.reads = Counter()
        self.contents = {}
        self._home = home
        self._site = site

    def file(self, name, content):
        content = os.fsencode(content)
        digest = new_digest(content).digest()
        self.contents[digest] = content
        return InputFile(name, digest, len(content))

    def attempt(self, script="true", arguments="", *, by=MYSELF, queue="batch", inputs=(), **work):
        """Return an attempt that runs a shell script, whose streams both come back as `out`."""
        key = os.urandom(8).hex()
        program = self.file("job.sh", f"#!/bin/sh\n{script}\n")
        usual = {"stdout": "out", "stderr": "out", "outputs": ("out",)}
        usual["program"] = Program("job.sh", arguments)
        work = Work(inputs=(program, *inputs), **usual | work)
        return Attempt(key, f"https://broker:9000/{key}", by, queue, work)

    def call(self, use):
        async def calling():
            sites = Sites(self._home)
            try:
                return await asyncio.wait_for(use(sites.current()[self._site]), 60)
            finally:
                sites.close()

        return asyncio.run(calling())

    def submit(self, *attempts):
        return self.call(lambda site: site.submit(attempts, self.read))

    def read(self, digest):
        self.reads[digest] += 1
        return [self.contents[digest]]

    def reports(self, until=lambda _: True):
        async def following(site):
            latest = {}
            async with aclosing(site.follow()) as news:
                while True:
                    latest |= {report.key: report for report in await anext(news)}
                    if until(latest):
                        return latest

        return self.call(following)

    def wait_until_running(self, attempt):
        key = attempt.key
        return self.reports(lambda latest: key in latest and latest[key].node)[key]

    def ending(self, attempt):
        key = attempt.key
        return self.reports(lambda latest: key in latest and latest[key].ending)[key].ending

    def outputs(self, attempt):
        async def fetching(site):
            files = defaultdict(str)
            async for piece in site.fetch([attempt.key]):
                files[piece.name] += os.fsdecode(piece.data)
            return dict(files)

        return self.call(fetching)

    def run(self, *arguments, **options):
        """Return how an attempt ends, and its outputs."""
        attempt = self.attempt(*arguments, **options)
        assert self.submit(attempt) == {}
        return self.ending(attempt), self.outputs(attempt)

    def refusal(self, *arguments, **options):
        attempt = self.attempt(*arguments, **options)
        return self.submit(attempt)[attempt.key].reason
