"""The processes that a shepherd starts on request: a job's tasks, or an interactive job's shell.

Its `Switchboard` takes lines from commands, on this node or through the server. Each `Session`
carries the streams of one command's tasks, which are started in the run's `Workplace`. Nothing
here blocks, and all descriptors are watched through one `Poller`.
"""
