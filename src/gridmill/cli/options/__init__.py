"""The commands' options, apart from what carries them out, so that `--help` imports little."""
