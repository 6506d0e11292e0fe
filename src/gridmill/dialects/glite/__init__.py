"""The commands of gLite's workload manager, and of its predecessor from EDG."""
