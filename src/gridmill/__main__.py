"""`python -m gridmill` is the `gridmill` command."""

from gridmill.cli.main import main

main()
