"""A site in GLUE 2.0: one service, with a share for each queue and VO."""

from collections import defaultdict
from collections.abc import Iterator
from datetime import UTC, datetime

from msgspec.structs import replace

from gridmill.dialects.glite import terms
from gridmill.dialects.glite.ldif import Entry, Values, organization, prefixed, written
from gridmill.dialects.glite.terms import NO_LIMIT, PRODUCT, Contact
from gridmill.model.limits import MIB
from gridmill.model.offer import Load, NodeSet, Offer, QueueOffer

_ROOT = organization("glue")
_BASE = _ROOT.child("GLUE2GroupID", "resource", "GLUE2Group")
_PLATFORMS = {"x86_64": "amd64", "aarch64": "arm64", "i686": "i386"}


def ldif(offer: Offer) -> str:
    return written(_Publication(offer).entries())


class _Publication:
    def __init__(self, offer: Offer) -> None:
        self._offer = offer
        self._contact = Contact.of(offer)
        self._created = f"{datetime.fromtimestamp(offer.time, UTC):%Y-%m-%dT%H:%M:%SZ}"
        self._service_id = self._id("service")
        self._endpoint_id = self._id("endpoint")
        self._manager_id = self._id("manager")

    def entries(self) -> Iterator[Entry]:
        service = self._service()
        yield from (_ROOT, *self._domain(), _BASE, service)
        yield from (self._endpoint(service), self._manager(service))
        yield from (self._environment(service, each) for each in self._offer.node_sets)
        yield from self._applications(service)
        for queue in self._offer.queues:
            for vo, load in queue.vos.items():
                yield from self._share(service, queue, f"{queue.name}/{vo}", load, [f"VO:{vo}"])
            if not queue.vos:
                yield from self._share(service, queue, queue.name, queue.load, terms.rules(queue))

    def _id(self, *parts: str) -> str:
        return "/".join([f"urn:gridmill:{self._offer.ce_prefix.removesuffix('-')}", *parts])

    def _entry(self, parent: Entry, classes: str, name: str, **attributes: Values) -> Entry:
        """The first of the classes is the one that declares the id."""
        chain = [f"GLUE2{each}" for each in classes.split()]
        return parent.child(
            f"{chain[0]}ID",
            name,
            " ".join(["GLUE2Entity", *chain]),
            **prefixed("GLUE2", EntityCreationTime=self._created, **attributes),
        )

    def _domain(self) -> Iterator[Entry]:
        details = self._offer.details
        domain = self._entry(
            _ROOT,
            "Domain AdminDomain",
            details.name,
            EntityName=details.name,
            DomainDescription=details.description,
            DomainWWW=details.web,
        )
        yield domain
        if details.location or details.latitude or details.longitude:
            yield self._entry(
                domain,
                "Location",
                self._id("location"),
                LocationPlace=details.location,
                LocationLatitude=details.latitude,
                LocationLongitude=details.longitude,
                LocationDomainForeignKey=details.name,
            )
        if details.email:
            yield self._entry(
                domain,
                "Contact",
                self._id("contact"),
                ContactDetail=f"mailto:{details.email}",
                ContactType="general",
                ContactDomainForeignKey=details.name,
            )

    def _service(self) -> Entry:
        running = sum(queue.load.running_jobs for queue in self._offer.queues)
        waiting = sum(queue.load.waiting_jobs for queue in self._offer.queues)
        return self._entry(
            _BASE,
            "Service ComputingService",
            self._service_id,
            ServiceType=PRODUCT,
            ServiceCapability="executionmanagement.jobexecution",
            ServiceQualityLevel="production",
            ServiceAdminDomainForeignKey=self._offer.details.name,
            **prefixed("ComputingService", **_job_counts(running, waiting)),
        )

    def _endpoint(self, service: Entry) -> Entry:
        host, port, path, lrms = self._contact
        states = {terms.status(queue) for queue in self._offer.queues}
        best = next((s for s in ("Production", "Queueing", "Draining") if s in states), "Closed")
        return self._entry(
            service,
            "Endpoint ComputingEndpoint",
            self._endpoint_id,
            ComputingEndpointComputingServiceForeignKey=self._service_id,
            **prefixed(
                "Endpoint",
                URL=f"{PRODUCT}://{host}:{port}/{path}-{lrms}",
                InterfaceName=PRODUCT,
                ImplementationName=PRODUCT,
                ImplementationVersion=self._offer.version,
                QualityLevel="production",
                HealthState="ok" if self._offer.slots else "critical",
                ServingState=best.lower(),
                ServiceForeignKey=self._service_id,
            ),
        )

    def _manager(self, service: Entry) -> Entry:
        return self._entry(
            service,
            "Manager ComputingManager",
            self._manager_id,
            ManagerProductName=PRODUCT,
            ManagerProductVersion=self._offer.version,
            ManagerServiceForeignKey=self._service_id,
            ComputingManagerComputingServiceForeignKey=self._service_id,
            ComputingManagerTotalLogicalCPUs=self._offer.slots,
            ComputingManagerTotalSlots=self._offer.slots,
        )

    def _environment(self, service: Entry, node_set: NodeSet) -> Entry:
        return self._entry(
            service,
            "Resource ExecutionEnvironment",
            self._id("nodes", node_set.name),
            ResourceManagerForeignKey=self._manager_id,
            **prefixed(
                "ExecutionEnvironment",
                ComputingManagerForeignKey=self._manager_id,
                Platform=_PLATFORMS.get(self._offer.machine, self._offer.machine),
                OSFamily="linux",
                ConnectivityIn="undefined",
                ConnectivityOut="undefined",
                MainMemorySize=node_set.memory_bytes // MIB,
                LogicalCPUs=node_set.slots_per_node,
                TotalInstances=node_set.counted_nodes,
            ),
        )

    def _applications(self, service: Entry) -> Iterator[Entry]:
        environments = defaultdict(list)
        for node_set in self._offer.node_sets:
            for tag in node_set.software_tags:
                environments[tag].append(self._id("nodes", node_set.name))
        for tag, ids in environments.items():
            yield self._entry(
                service,
                "ApplicationEnvironment",
                self._id("software", tag),
                ApplicationEnvironmentAppName=tag,
                ApplicationEnvironmentComputingManagerForeignKey=self._manager_id,
                ApplicationEnvironmentExecutionEnvironmentForeignKey=ids,
            )

    def _share(
        self, service: Entry, queue: QueueOffer, name: str, load: Load, rules: list[str]
    ) -> Iterator[Entry]:
        share_id, environment_id = self._id("share", name), self._id("nodes", queue.node_set)
        expected, worst = terms.response_times(load.wait)
        queue = _left_to(load, queue)
        share = self._entry(
            service,
            "Share ComputingShare",
            share_id,
            # By this, a broker knows the queue under the same id in both schemas.
            EntityOtherInfo=f"CREAMCEId={self._offer.ce_prefix}{queue.name}",
            ShareServiceForeignKey=self._service_id,
            ShareEndpointForeignKey=self._endpoint_id,
            ShareResourceForeignKey=environment_id,
            **prefixed(
                "ComputingShare",
                ComputingServiceForeignKey=self._service_id,
                ComputingEndpointForeignKey=self._endpoint_id,
                ExecutionEnvironmentForeignKey=environment_id,
                MappingQueue=queue.name,
                ServingState=terms.status(queue).lower(),
                DefaultWallTime=terms.limit(queue.default_walltime_seconds),
                MaxWallTime=terms.limit(queue.max_walltime_seconds),
                MaxCPUTime=NO_LIMIT,
                MaxRunningJobs=terms.limit(queue.max_running_jobs),
                MaxWaitingJobs=terms.limit(queue.max_jobs),
                MaxTotalJobs=terms.limit(queue.max_jobs),
                MaxSlotsPerJob=queue.max_slots_per_job,
                **_job_counts(load.running_jobs, load.waiting_jobs),
                UsedSlots=load.used_slots,
                FreeSlots=load.free_slots,
                EstimatedAverageWaitingTime=expected,
                EstimatedWorstWaitingTime=worst,
            ),
        )
        yield share
        if rules:
            yield self._entry(
                share,
                "Policy MappingPolicy",
                self._id("policy", name),
                PolicyScheme="org.glite.standard",
                PolicyRule=rules,
                MappingPolicyShareForeignKey=share_id,
            )


def _left_to(own: Load, queue: QueueOffer) -> QueueOffer:
    """Return a queue as one share has it: the jobs of others use up part of its limit.

    Brokers take a limit of 0 for none, so a share with nothing left must also say that it is shut.
    """
    if queue.max_jobs is None:
        return queue
    others = queue.load.running_jobs + queue.load.waiting_jobs - own.running_jobs - own.waiting_jobs
    left = max(queue.max_jobs - others, 0)
    return replace(queue, max_jobs=left, accepts_jobs=queue.accepts_jobs and left > 0)


def _job_counts(running: int, waiting: int) -> dict[str, Values]:
    return {"RunningJobs": running, "WaitingJobs": waiting, "TotalJobs": running + waiting}
