"""The state in PostgreSQL, which also decides which of several servers is the active one.

A server has two sessions, each with an advisory lock that lasts as long as the session does.

- The *lease* says who is active. Its session only pings, and PostgreSQL ends it when the pings
  stop. It could not carry the work too: no timeout ends a session whose client has stopped
  halfway through sending a pipeline or through reading a long answer.
- The *pen* belongs to the session that writes. Whoever gains the lease ends the session that has
  the pen, takes the pen, and only then raises the epoch. By then, whatever the old server had
  begun has been committed or undone, and it has no session left to write with.

A session is never reopened: a server that loses either one starts again from what is stored.
"""

from gridmill.model.errors import SetupError

try:
    from gridmill.server.store.postgres.connection import Postgres
    from gridmill.server.store.postgres.election import Election, take_over
except ImportError as error:
    raise SetupError(
        "PostgreSQL needs the driver psycopg; in the clone, run: pip install '.[postgresql]'"
    ) from error

__all__ = ["Election", "Postgres", "take_over"]
