"""Moving a job's files between its node and another host, in shepherds, which may block.

`diversion` and `staging` are the node's part while the job starts and ends, `parcel` what it
keeps and delivers afterwards, and `courier` the part of the other host.
"""
