"""What the users ask for. Every job has a name, under which it records its own start and end."""

from typing import NamedTuple

from harness import jdl

LOCKED_QUEUE = "vision"
_STATUSES = 5


class Order(NamedTuple):
    """One request, which makes all of its jobs or none."""

    way: str
    """`qsub`, `api`, `array` or `jdl`."""
    count: int
    slots: int = 1
    queue: str = "batch"
    lingers: bool = False
    """Its jobs last long enough to be in each other's way."""
    padding_bytes: int = 0


def draw(chance, most, *, may_use_locked):
    """Return an order for up to so many jobs."""
    queue = LOCKED_QUEUE if may_use_locked and chance.random() < 0.6 else "batch"
    way, largest = chance.choices(
        [("qsub", 1), ("api", 1), ("api", 100), ("array", 200), ("jdl", 20)], [3, 3, 2, 2, 1]
    )[0]
    count = chance.randint(1, min(most, largest))
    if way == "jdl":
        return Order(way, count)
    return Order(way, count, chance.choice([1, 1, 1, 3]), queue, count < 20)


def names(number, order):
    return [f"{number}.{index}" for index in range(order.count)]


def status_of(name):
    return int(name.partition(".")[2]) % _STATUSES


def request(number, order, log):
    """Return what `client` takes."""

    def script(index):
        record = f"{number}.{index} $HOSTNAME $UID >> {log}"
        work = "sleep 0.1; " * order.lingers
        return f"echo + {record}; {work}echo - {record}; exit $(({index} % {_STATUSES}))"

    options = ["-q", order.queue, "-l", f"nodes=1:ppn={order.slots}", "-joe", "-o", "/dev/null"]
    if order.way == "jdl":
        more = f'JobType = "parametric"; Parameters = {order.count}; RetryCount = 0;'
        texts = [jdl.shell(script("_PARAM_"), more).replace("/bin/sh", "/bin/bash")]
    elif order.way == "array":
        texts, options = [script("$PBS_ARRAYID")], [*options, "-t", f"0-{order.count - 1}"]
    else:
        padding = f"\n# {number}".ljust(order.padding_bytes, "x")
        texts = [script(index) + padding for index in range(order.count)]
    return {"way": order.way, "texts": texts, "options": options}
