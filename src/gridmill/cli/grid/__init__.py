"""The gLite and EDG commands, `gridmill match` and `gridmill glue`."""
