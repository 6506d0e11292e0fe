"""What a shepherd does besides minding runs: the launcher's errands."""

from gridmill.link.home import Home
from gridmill.link.node import Attend, Execute, Executed
from gridmill.link.programs import run_as
from gridmill.node.family import Children
from gridmill.node.records import Deliver, Done, Errand
from gridmill.node.transfer import courier
from gridmill.node.transfer.line import TransferError
from gridmill.node.transfer.parcel import Parcel


def carry_out(errand: Errand, home: Home) -> Done:
    match errand:
        case Attend():
            courier.attend(home, errand)
            return Done()
        case Execute(ticket, owner, command, stdin):
            ran, leftovers = run_as(owner, command, stdin), Children(None)
            leftovers.refresh()
            return Done(Executed(ticket, ran), has_leftovers=not leftovers.empty)
        case Deliver(record):
            try:
                return Done(outputs=Parcel(home, record).deliver())
            except TransferError as error:
                return Done(trouble=str(error), reason=error.reason)
            except OSError as error:
                return Done(trouble=f"on its node: {error.strerror}", reason=str(error.errno))
