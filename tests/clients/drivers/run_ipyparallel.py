"""An array of engines computes, reports a failing task, takes a signal and is deleted."""

import os
import signal

import ipyparallel
from common import VARIANT

cluster = ipyparallel.Cluster(engines=VARIANT, n=2)
with cluster as client:
    assert client[:].map_sync(abs, range(-4, 0)) == [4, 3, 2, 1]
    variable = "SGE_TASK_ID" if VARIANT == "sge" else "PBS_ARRAYID"
    assert sorted(client[:].apply_sync(os.getenv, variable)) == ["1", "2"]
    failing = client[0].apply_async(divmod, 1, 0)
    failing.wait()
    assert failing.exception().ename == "ZeroDivisionError"
    cluster.signal_engines_sync(int(signal.SIGCONT))
