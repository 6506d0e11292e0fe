"""How a job of any dialect is told which GPUs it has."""

from gridmill.model.details import Environment
from gridmill.model.job import Share


def gpu_variables(share: Share) -> Environment:
    """An empty list hides every GPU, where no list would show them all."""
    variables = {b"CUDA_VISIBLE_DEVICES": b",".join(b"%d" % gpu for gpu in share.gpus)}
    if share.gpus:
        # By itself CUDA numbers the fastest first, and so not as the node does.
        variables[b"CUDA_DEVICE_ORDER"] = b"PCI_BUS_ID"
    return variables
