"""A worker computes, reports a failing task, and is deleted when the cluster is scaled down."""

import gc
import os

import dask_jobqueue
from common import LOOPBACK, VARIANT, eventually
from distributed import Client

with (
    getattr(dask_jobqueue, VARIANT)(
        cores=1,
        memory="500MB",
        scheduler_options={"host": LOOPBACK, "dashboard_address": f"{LOOPBACK}:0"},
    ) as cluster,
    Client(cluster) as client,
):
    cluster.scale(1)
    assert client.submit(sum, client.map(abs, range(-10, 0))).result() == 55
    assert isinstance(client.submit(divmod, 1, 0).exception(), ZeroDivisionError)
    variable = "JOB_ID" if VARIANT == "SGECluster" else "PBS_JOBID"
    (job_id,) = (worker.job_id for worker in cluster.workers.values())
    assert client.submit(os.getenv, variable).result().partition(".")[0] == job_id
    cluster.scale(0)
    eventually(lambda: not cluster.workers and not client.nthreads())
    gc.collect()  # Closing a cluster fails while any object of a deleted job is left.
