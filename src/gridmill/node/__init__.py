"""What runs on a node: the agent, the launcher, and one shepherd for each running job."""
