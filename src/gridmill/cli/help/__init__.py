"""Help, man pages and completion."""
