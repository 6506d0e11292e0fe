"""From a JDL to what the broker is sent. All of it runs in the user's own process.

So the files that a JDL names are read as its user, and a large job costs the broker little.
"""
