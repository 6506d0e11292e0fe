"""The broker: it takes JDL jobs, chooses a site for each, and sees them to their ends."""
