"""How the processes of an installation find each other, and what they say."""
