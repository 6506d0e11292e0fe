"""The ClassAd language: its syntax, and its meaning for one job and one CE at a time."""
