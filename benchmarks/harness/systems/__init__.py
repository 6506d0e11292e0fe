"""How a user speaks to each system. Nothing here takes a time."""

from harness.systems.base import Executor
from harness.systems.hyperqueue import HyperQueue
from harness.systems.peers import GridEngine, HTCondor, Slurm
from harness.systems.subject import Gridmill

# Each key is also the name of the script in benchmarks/peers that installs and starts the system.
SYSTEMS: dict[str, type[Executor]] = {
    "slurm": Slurm,
    "gridengine": GridEngine,
    "htcondor": HTCondor,
    "hyperqueue": HyperQueue,
    "gridmill": Gridmill,
}
SUBJECT = "gridmill"
CEILING = "hyperqueue"
"""It is no peer: it serves one user, and here keeps nothing on disk."""
