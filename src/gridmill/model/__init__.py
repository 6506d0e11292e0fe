"""What jobs, queues and nodes are: immutable values, shared by every other package."""
