"""The server's durable state, in SQLite or PostgreSQL.

database    what the store needs of a database
schema      the tables, and the migrations that build them
records     jobs as they are stored
bundles     many blobs on their way to the store
state       `Store`: every query of the server's, written once for both databases
attempts    `Store.attempts`: what is kept for brokers
sqlite      `open_file`
postgres    `Election`. It loads the driver, so import it only where it is needed
backups     copying the state to a file, and back
"""

from gridmill.server.store.database import StoreError
from gridmill.server.store.state import Attachments, Lines, Mark, Receipt, Store

__all__ = ["Attachments", "Lines", "Mark", "Receipt", "Store", "StoreError"]
