"""The workflow tools that are tested, for tests/clients and for the compatibility page."""

from typing import NamedTuple


class Tool(NamedTuple):
    name: str
    driver: str
    """Names what tests it: tests/clients/drivers/run_DRIVER.py, or a function that replays it."""
    variant: str
    dialect: str
    """That of the jobs which it submits."""
    setting: str = ""
    """The GRIDMILL_DIALECT that it needs, because some command of its shows no dialect."""


# Those that wait longest come first, so that the others run meanwhile.
TOOLS = (
    Tool("PSI/J", "psij", "pbs_classic", "torque"),
    Tool("PSI/J", "psij", "pbs", "pbspro"),
    Tool("batchspawner", "batchspawner", "TorqueSpawner", "torque"),
    Tool("batchspawner", "batchspawner", "PBSSpawner", "pbspro", "pbspro"),
    Tool("batchspawner", "batchspawner", "GridengineSpawner", "sge"),
    Tool("Toil", "toil", "torque", "torque"),
    Tool("Toil", "toil", "grid_engine", "sge", "sge"),
    Tool("Snakemake", "snakemake", "cluster-generic", "torque"),
    Tool("Parsl", "parsl", "TorqueProvider", "torque"),
    Tool("Parsl", "parsl", "PBSProProvider", "pbspro"),
    Tool("Parsl", "parsl", "GridEngineProvider", "sge", "sge"),
    Tool("dask-jobqueue", "dask", "PBSCluster", "pbspro"),
    Tool("dask-jobqueue", "dask", "SGECluster", "sge"),
    Tool("ipyparallel", "ipyparallel", "pbs", "torque"),
    Tool("ipyparallel", "ipyparallel", "sge", "sge"),
    Tool("AiiDA", "aiida", "core.torque", "torque"),
    Tool("AiiDA", "aiida", "core.pbspro", "pbspro", "pbspro"),
    Tool("AiiDA", "aiida", "core.sge", "sge"),
)

# Most need Java, R or Ruby. tests/commands/test_replayed_clients.py sends what they send.
REPLAYED = (
    Tool("Nextflow", "nextflow", "pbs", "torque"),
    Tool("Nextflow", "nextflow", "pbspro", "pbspro", "pbspro"),
    Tool("Nextflow", "nextflow", "sge", "sge", "sge"),
    Tool("Open OnDemand", "ondemand", "pbspro", "pbspro", "pbspro"),
    Tool("Open OnDemand", "ondemand", "sge", "sge"),
    Tool("batchtools", "batchtools", "torque", "torque"),
    Tool("batchtools", "batchtools", "sge", "sge"),
    Tool("clustermq", "clustermq", "torque", "torque"),
    Tool("clustermq", "clustermq", "pbs", "pbspro"),
    Tool("clustermq", "clustermq", "sge", "sge", "sge"),
    Tool("Snakemake's pbs-torque profile", "snakemake_profile", "torque", "torque"),
)
