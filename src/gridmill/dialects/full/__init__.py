"""Full listings: every attribute of each job, worked out an attribute at a time for many jobs."""
