"""The product's own daemons and client, on a simulated operating system that a seed determines.

`kernel`, `network` and `disk` are that system, and `calls` puts it in the place of the real one.
`sites`, `shepherd` and `users` inhabit it, `faults` troubles them, and `record` judges.
"""
