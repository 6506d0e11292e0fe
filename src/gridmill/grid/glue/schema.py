"""The names and types of the GLUE attributes that reach an ad.

A value's type comes from here, never from how it looks. In the table, a name that ends in `#` is
an integer, and one that ends in `*` is a list. The rest are strings, unless they are published as
TRUE or FALSE.
"""

from typing import NamedTuple

_JOB_COUNTS = "TotalJobs# RunningJobs# WaitingJobs# StagingJobs# SuspendedJobs# PreLRMSWaitingJobs#"
_BY_PREFIX = {
    "Glue": "ChunkKey* ForeignKey* InformationServiceURL SchemaVersionMajor# SchemaVersionMinor# "
    "SiteUniqueID VOViewLocalID",
    "GlueCE": "UniqueID Name HostingCluster ImplementationName ImplementationVersion Capability* "
    "AccessControlBaseRule*",
    "GlueCEInfo": "HostName GatekeeperPort ContactString* JobManager LRMSType LRMSVersion "
    "GRAMVersion TotalCPUs# DefaultSE ApplicationDir DataDir",
    "GlueCEState": "Status RunningJobs# WaitingJobs# TotalJobs# FreeCPUs# FreeJobSlots# "
    "EstimatedResponseTime# WorstResponseTime#",
    "GlueCEPolicy": "MaxWallClockTime# MaxCPUTime# MaxObtainableWallClockTime# "
    "MaxObtainableCPUTime# MaxRunningJobs# MaxWaitingJobs# MaxTotalJobs# MaxSlotsPerJob# "
    "AssignedJobSlots# Priority# Preemption#",
    "GlueCluster": "UniqueID Name Service* TmpDir WNTmpDir",
    "GlueSubCluster": "UniqueID Name PhysicalCPUs# LogicalCPUs# TmpDir WNTmpDir",
    "GlueHost": "ApplicationSoftwareRunTimeEnvironment* ArchitecturePlatformType "
    "ArchitectureSMPSize# BenchmarkSI00# BenchmarkSF00#",
    "GlueHostMainMemory": "RAMSize# RAMAvailable# VirtualSize# VirtualAvailable#",
    "GlueHostNetworkAdapter": "Name IPAddress MTU# InboundIP OutboundIP",
    "GlueHostOperatingSystem": "Name Release Version",
    "GlueHostProcessor": "Vendor Model Version ClockSpeed# InstructionSet OtherDescription "
    "CacheL1# CacheL1I# CacheL1D# CacheL2#",
    "GlueCESEBind": "GroupCEUniqueID GroupSEUniqueID* CEUniqueID SEUniqueID CEAccesspoint "
    "MountInfo* Weight*",
    "GlueSE": "UniqueID Name Architecture Type ImplementationName ImplementationVersion Status "
    "Port# SizeTotal# SizeFree# StateCurrentIOLoad# HostingSL* TotalOnlineSize UsedOnlineSize "
    "TotalNearlineSize UsedNearlineSize",
    "GlueSEAccessProtocol": "LocalID Type Version Endpoint Port# AccessTime# MaxStreams# "
    "SupportedSecurity* Capability*",
    "GlueSEControlProtocol": "LocalID Type Version Endpoint Capability*",
    "GlueSA": "LocalID UniqueID Name Root Path Type RetentionPolicy AccessLatency ExpirationMode "
    "Capability* AccessControlBaseRule* TotalOnlineSize# UsedOnlineSize# FreeOnlineSize# "
    "ReservedOnlineSize# TotalNearlineSize# UsedNearlineSize# FreeNearlineSize# "
    "ReservedNearlineSize# StateAvailableSpace# StateUsedSpace#",
    "GlueSAPolicy": "FileLifeTime MaxFileSize# MinFileSize# MaxData# MaxNumFiles# MaxPinDuration# "
    "Quota#",
    "GLUE2Entity": "Name OtherInfo* CreationTime Validity",
    "GLUE2Service": "ID Capability* Type QualityLevel StatusInfo* Complexity "
    "AdminDomainForeignKey* ServiceForeignKey*",
    "GLUE2ComputingService": _JOB_COUNTS,
    "GLUE2Endpoint": "ID URL Capability* Technology InterfaceName InterfaceVersion "
    "InterfaceExtension* WSDL* SupportedProfile* Semantics* Implementor ImplementationName "
    "ImplementationVersion QualityLevel HealthState HealthStateInfo ServingState StartTime "
    "IssuerCA TrustedCA* DowntimeAnnounce DowntimeStart DowntimeEnd DowntimeInfo "
    "ServiceForeignKey",
    "GLUE2ComputingEndpoint": f"{_JOB_COUNTS} Staging JobDescription* ComputingServiceForeignKey",
    "GLUE2Share": "ID Description ServiceForeignKey EndpointForeignKey* ResourceForeignKey*",
    "GLUE2ComputingShare": f"{_JOB_COUNTS} MappingQueue ServingState SchedulingPolicy Preemption "
    "DefaultStorageService ReservationPolicy Tag* MaxWallTime# MaxMultiSlotWallTime# MinWallTime# "
    "DefaultWallTime# MaxCPUTime# MaxTotalCPUTime# MinCPUTime# DefaultCPUTime# MaxTotalJobs# "
    "MaxRunningJobs# MaxWaitingJobs# MaxPreLRMSWaitingJobs# MaxUserRunningJobs# MaxSlotsPerJob# "
    "MaxStageInStreams# MaxStageOutStreams# MaxMainMemory# GuaranteedMainMemory# "
    "MaxVirtualMemory# GuaranteedVirtualMemory# MaxDiskSpace# LocalRunningJobs# LocalWaitingJobs# "
    "LocalSuspendedJobs# LocalStagingJobs# EstimatedAverageWaitingTime# "
    "EstimatedWorstWaitingTime# FreeSlots# FreeSlotsWithDuration UsedSlots# RequestedSlots# "
    "ComputingServiceForeignKey ComputingEndpointForeignKey* ExecutionEnvironmentForeignKey*",
    "GLUE2Manager": "ID ProductName ProductVersion ServiceForeignKey",
    "GLUE2ComputingManager": "Reservation BulkSubmission Homogeneous NetworkInfo* "
    "LogicalCPUDistribution TotalPhysicalCPUs# TotalLogicalCPUs# TotalSlots# "
    "SlotsUsedByLocalJobs# SlotsUsedByGridJobs# CacheTotal# CacheFree# TmpDir ScratchDir "
    "ApplicationDir ComputingServiceForeignKey",
    "GLUE2ComputingManagerWorkingArea": "Shared Guaranteed Total# Free# LifeTime# MultiSlotTotal# "
    "MultiSlotFree# MultiSlotLifeTime#",
    "GLUE2Resource": "ID ManagerForeignKey",
    "GLUE2ExecutionEnvironment": "Platform VirtualMachine TotalInstances# UsedInstances# "
    "UnavailableInstances# PhysicalCPUs# LogicalCPUs# CPUMultiplicity CPUVendor CPUModel "
    "CPUVersion CPUClockSpeed# CPUTimeScalingFactor WallTimeScalingFactor MainMemorySize# "
    "VirtualMemorySize# OSFamily OSName OSVersion ConnectivityIn ConnectivityOut NetworkInfo* "
    "ComputingManagerForeignKey",
    "GLUE2ApplicationEnvironment": "ID AppName AppVersion Repository State RemovalDate License "
    "Description BestBenchmark* ParallelSupport MaxSlots# MaxJobs# MaxUserSeats# FreeSlots# "
    "FreeJobs# FreeUserSeats# ComputingManagerForeignKey ExecutionEnvironmentForeignKey*",
    "GLUE2Policy": "ID Scheme Rule* UserDomainForeignKey*",
    "GLUE2MappingPolicy": "ShareForeignKey*",
    "GLUE2AccessPolicy": "EndpointForeignKey*",
    "GLUE2ToStorageService": "ID LocalPath RemotePath ComputingServiceForeignKey "
    "StorageServiceForeignKey",
}


class Attribute(NamedTuple):
    name: str
    is_integer: bool = False
    is_list: bool = False


ATTRIBUTES = {
    attribute.name.lower(): attribute
    for prefix, names in _BY_PREFIX.items()
    for name in names.split()
    for attribute in [Attribute(prefix + name.rstrip("#*"), name[-1] == "#", name[-1] == "*")]
}
ADDED_NAMES = (
    "CEid",
    "CEIsFull",
    "CloseStorageElements",
    "GLUE2",
    "GlobusResourceContactString",
    "LRMSType",
    "QueueName",
    "storage",
)
"""What the join adds to an ad."""


def _without_prefixes(*classes: str) -> list[str]:
    return [
        name.rstrip("#*")
        for each in ("Entity", *classes)
        for name in _BY_PREFIX[f"GLUE2{each}"].split()
    ]


NESTED_NAMES = {
    "glue2": ["Computing", "ExecutionEnvironment", "ApplicationEnvironment"],
    "glue2.computing": ["Service", "Endpoint", "Manager", "Share"],
    "glue2.computing.service": _without_prefixes("Service", "ComputingService"),
    "glue2.computing.endpoint": _without_prefixes("Endpoint", "ComputingEndpoint"),
    "glue2.computing.share": _without_prefixes("Share", "ComputingShare"),
    "glue2.computing.manager": [
        *_without_prefixes("Manager", "ComputingManager"),
        *(
            f"WorkingArea{name.rstrip('#')}"
            for name in _BY_PREFIX["GLUE2ComputingManagerWorkingArea"].split()
        ),
    ],
    "glue2.executionenvironment": _without_prefixes("Resource", "ExecutionEnvironment"),
    "glue2.applicationenvironment": ["AppName"],
    "storage": ["CloseSEs"],
}
"""The names in each ad that is nested in a CE's, by its path."""

CE_ID = "glueceuniqueid"
ACCESS_RULES = "glueceaccesscontrolbaserule"
STORAGE = "storage"
