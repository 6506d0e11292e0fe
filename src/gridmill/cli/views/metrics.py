"""`gridmill metrics`: the cluster in Prometheus's terms."""

import sys
from argparse import Namespace
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from prometheus_client import CollectorRegistry, generate_latest, start_http_server
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from gridmill.cli.printing import print_json, tell
from gridmill.cli.views.status import NOT_RUNNING_STATUS
from gridmill.client import Client
from gridmill.link.address import Address
from gridmill.link.overview import Overview
from gridmill.link.results import UsageRow
from gridmill.model.errors import GridmillError, SetupError
from gridmill.model.text import printable

_OF_NODES = {
    "slots": "Slots that the node has.",
    "used_slots": "Slots that running jobs have been given.",
    "memory_bytes": "Memory that the node has for jobs.",
    "used_memory_bytes": "Memory that running jobs have been given.",
    "gpus": "GPUs that the node has.",
    "used_gpus": "GPUs that running jobs have been given.",
}
_OF_QUEUES = {
    "enabled": "1 if the queue accepts jobs.",
    "started": "1 if the queue starts jobs.",
    "slots": "Slots of the queue's nodes that are in service. Queues may share them.",
    "used_slots": "Slots that the queue's running jobs have.",
    "mean_wait_seconds": "How long the queue's queued jobs have been free to run, so far.",
}
_OF_USAGE = {
    "runs": "Runs that have ended.",
    "slot_seconds": "Slots times walltime of the runs that have ended.",
    "cpu_seconds": "CPU time of the runs that have ended.",
}
_SETTLING_SECONDS = 3600
"""Usage is added to the present quarter of an hour, unless the server's clock is set back."""

_Usage = dict[str, dict[str, float]]
"""By queue, the amounts that `_OF_USAGE` names."""


class ClusterCollector(Collector):
    def __init__(self, client: Client, *, with_shares: bool) -> None:
        self.trouble = ""
        """Why the last collection failed, if it did."""
        self._client = client
        self._with_shares = with_shares
        self._past: tuple[float, _Usage] = (0.0, {})
        """A time, and all usage before it. It is replaced whole, since scrapes may overlap."""

    def collect(self) -> Iterable[Metric]:
        try:
            families, self.trouble = list(self._families()), ""
        except GridmillError as error:
            families, self.trouble = [], str(error)
        return [_gauge("up", "1 if the server has answered.", "", {(): bool(families)}), *families]

    def _families(self) -> Iterator[Metric]:
        status, overview = self._client.status(), self._client.overview()
        server = (status.server.name, status.server.host, status.server.version)
        yield _gauge("server_info", "The active server.", "name host version", {server: 1})
        yield from _nodes_and_queues(overview)
        used = self._usage(overview.at)
        for field, meaning in _OF_USAGE.items():
            family = CounterMetricFamily(f"gridmill_{field}", meaning, labels=["queue"])
            for queue, amounts in used.items():
                family.add_metric([printable(queue)], amounts[field])
            yield family
        if self._with_shares:
            shares = {(each.kind, each.name): each.percent / 100 for each in overview.shares}
            yield _gauge("share_ratio", "The part of all recent usage.", "kind name", shares)
        if status.broker:
            yield from self._of_broker()

    def _usage(self, now: float) -> _Usage:
        """Adding up years of usage takes the server seconds, so the past is asked for only once."""
        since, past = self._past
        until = max(now - _SETTLING_SECONDS, since)
        past = _added(past, self._client.usage(["queue"], since=since, until=until))
        self._past = (until, past)
        return _added(past, self._client.usage(["queue"], since=until))

    def _of_broker(self) -> Iterator[Metric]:
        try:
            summary = self._client.grid.summary()
        except GridmillError:  # It is being restarted, which says nothing about the server.
            return
        jobs = {(state,): count for state, count in summary.jobs.items()}
        sites = {(site.name,): not site.trouble for site in summary.sites if site.name}
        yield _gauge("broker_jobs", "JDL jobs that have not ended.", "state", jobs)
        yield _gauge("broker_site_up", "1 if the broker is in touch with the site.", "site", sites)


def _added(usage: _Usage, rows: list[UsageRow]) -> _Usage:
    return usage | {
        row.queue: {
            field: usage.get(row.queue, {}).get(field, 0) + getattr(row, field)
            for field in _OF_USAGE
        }
        for row in rows
    }


def _nodes_and_queues(overview: Overview) -> Iterator[Metric]:
    nodes, queues = overview.nodes, overview.queues
    jobs = {(each.name, state): count for each in queues for state, count in each.jobs.items()}
    yield _gauge("jobs", "Listed jobs, an array counting as its tasks.", "queue state", jobs)
    for field, meaning in _OF_QUEUES.items():
        values = {(each.name,): getattr(each, field) for each in queues}
        yield _gauge(f"queue_{field}", meaning, "queue", values)
    in_service = {(each.name,): each.in_service for each in nodes}
    yield _gauge("node_in_service", "0 if the node is down or offline.", "node", in_service)
    for field, meaning in _OF_NODES.items():
        values = {(each.name,): getattr(each.capacity, field) for each in nodes}
        yield _gauge(f"node_{field}", meaning, "node", values)


def _gauge(name: str, meaning: str, labels: str, values: Mapping[Any, float]) -> Metric:
    family = GaugeMetricFamily(f"gridmill_{name}", meaning, labels=labels.split())
    for names, value in values.items():
        family.add_metric([printable(str(each)) for each in names], float(value))
    return family


def metrics(arguments: Namespace) -> int:
    with Client(retry_seconds=0) as client:
        collector = ClusterCollector(client, with_shares=arguments.shares)
        registry = CollectorRegistry()
        registry.register(collector)
        if arguments.serve:
            _serve(registry, arguments.serve)
        elif arguments.json:
            samples = [
                {"name": each.name, "labels": each.labels, "value": each.value}
                for family in registry.collect()
                for each in family.samples
            ]
            print_json(samples)
        else:
            sys.stdout.buffer.write(generate_latest(registry))
    if collector.trouble:
        tell(collector.trouble)
    return NOT_RUNNING_STATUS if collector.trouble else 0


def _serve(registry: CollectorRegistry, address: Address) -> None:
    try:
        _, thread = start_http_server(address.port, address.host, registry)
    except OSError as error:
        raise SetupError(f"cannot listen on {address}: {error.strerror}") from None
    print(f"serving http://{address}/metrics", flush=True)
    thread.join()
