"""The site as `qconf` shows it and changes it, and the import of a Grid Engine site."""
