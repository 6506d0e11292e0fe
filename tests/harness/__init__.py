"""Real installations, users and processes for the tests."""
