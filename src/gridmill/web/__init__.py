"""The web page: a client of `gridmill.Client`, and the plain files in `page` that show it."""
