"""What a job of any dialect is told of its part of one host."""

from gridmill.model.details import Environment
from gridmill.model.job import Share


def host_variables(shares: tuple[Share, ...], position: int) -> Environment:
    share = shares[position]
    variables = {
        b"HOSTNAME": share.node.encode(),
        # An empty list hides every GPU, where no list would show them all.
        b"CUDA_VISIBLE_DEVICES": b",".join(b"%d" % gpu for gpu in share.gpus),
    }
    if len(shares) > 1:
        # Or MPICH would lay the first host's GPUs and TMPDIR over each other host's own. Its
        # ranks get the rest of the environment all the same, from the launcher that it uses.
        variables[b"HYDRA_ENV"] = b"none"
    if share.gpus:
        # By itself CUDA numbers the fastest first, and so not as the node does.
        variables[b"CUDA_DEVICE_ORDER"] = b"PCI_BUS_ID"
    return variables
