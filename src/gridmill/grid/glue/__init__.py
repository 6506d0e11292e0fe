"""Reading what sites publish, in GLUE 1.3 or 2.0, and joining it into ads as gLite did."""
