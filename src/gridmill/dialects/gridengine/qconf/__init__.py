"""`qconf`."""

from gridmill.dialects.gridengine.qconf.options import QCONF

__all__ = ["QCONF"]
