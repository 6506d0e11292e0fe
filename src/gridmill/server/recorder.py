"""Turning the core's records into accounting lines and mail."""

from collections.abc import Callable
from io import StringIO

from gridmill.model.record import Record
from gridmill.model.site import Site
from gridmill.server.accounting import AccountingLog
from gridmill.server.programs import Mail, Programs, can_run
from gridmill.server.store import Lines


class Recorder:
    def __init__(
        self,
        accounting: AccountingLog,
        programs: Programs,
        line_for: Callable[[Record, str], str],
        mail_for: Callable[[Record, Site], Mail | None],
    ) -> None:
        self.accounting = accounting
        self._programs = programs
        self._line_for = line_for
        self._mail_for = mail_for

    def before_commit(self, records: list[Record], site: Site) -> Lines | None:
        text = StringIO()  # `join` would hold every line at once, and the server stay that big.
        text.writelines(self._line_for(record, site.name) for record in records)
        return self.accounting.lines(text.getvalue()) if text.tell() else None

    def after_commit(self, records: list[Record], lines: Lines | None, site: Site) -> None:
        if lines:
            self.accounting.append(lines)
        mails = [mail for record in records if (mail := self._mail_for(record, site))]
        if mails and can_run(site.settings.sendmail_path):
            for mail in mails:
                self._programs.post(site.settings.sendmail_path, mail)
