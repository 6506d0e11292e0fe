"""The simulation catches faults that are planted in the product, each for the right reason."""

import pytest
from msgspec.structs import replace

from gridmill.broker.collector import Collector
from gridmill.broker.core.dispatch import Dispatcher
from gridmill.broker.core.ledger import Ledger
from gridmill.link.node import Hello
from gridmill.node import agent
from gridmill.node.journal import Journal
from gridmill.node.slate import Slate
from gridmill.server.core import loss, policy, runs
from gridmill.server.engine import Engine
from simulation.calls import simulated
from simulation.world import GRID_EVERY, simulate

MOST_SEEDS = 500
PLANTED = []


def planted(*symptoms, needs_grid=False):
    """Register a function that plants a fault, with the promises that the fault may break."""

    def register(plant):
        PLANTED.append(pytest.param(plant, symptoms, needs_grid, id=plant.__name__))

    return register


def around(patch, owner, name, wrapper):
    real = getattr(owner, name)
    patch.setattr(owner, name, lambda *arguments: wrapper(real, *arguments))


@planted("is lost")
def server_replies_before_its_commit(patch):
    async def at_once(_):
        pass

    patch.setattr(Engine, "committed", at_once)


@planted("runs twice", "is lost")
def server_forgets_the_requests_that_it_has_answered(patch):
    patch.setattr(Engine, "receipt", lambda *_: None)


@planted("never ends")
def server_does_not_repeat_a_lost_start(patch):
    patch.setattr(runs, "_on_missing", lambda *_, **__: None)


@planted("runs twice", "is lost")
def server_gives_up_a_node_when_its_link_breaks(patch):
    def give_up(on_disconnect, cluster, node):
        on_disconnect(cluster, node)
        loss.give_up_node(cluster, node, "out of touch")

    around(patch, runs, "on_disconnect", give_up)


@planted("lock is broken")
def server_lets_anyone_into_a_locked_queue(patch):
    patch.setattr(policy, "_check_access", lambda *_: None)


@planted("oversubscribed")
def agent_declares_a_slot_too_many(patch):
    def boastful(protocol, name, declared, *more):
        return Hello(protocol, name, replace(declared, slots=declared.slots + 1), *more)

    patch.setattr(agent, "Hello", boastful)


@planted("runs twice", "oversubscribed")
def launcher_forgets_which_starts_are_repeats(patch):
    class Forgetful(dict):
        def __contains__(self, _):
            return False

    def open_journal(initialize, journal, path):
        initialize(journal, path)
        journal.runs = Forgetful(journal.runs)

    around(patch, Journal, "__init__", open_journal)


@planted("runs twice", "oversubscribed")
def launcher_starts_with_an_empty_journal(patch):
    def open_journal(initialize, journal, path):
        path.unlink(missing_ok=True)
        initialize(journal, path)

    around(patch, Journal, "__init__", open_journal)


@planted("runs twice", "oversubscribed")
def shepherd_starts_a_job_and_leaves_its_slate_clean(patch):
    patch.setattr(Slate, "mark", lambda _: None)


@planted("runs twice", needs_grid=True)
def broker_sends_an_unanswered_job_elsewhere(patch):
    def resend(withdraw, dispatcher, site, trouble):
        for lane in list(dispatcher.lanes[site].values()):
            for key, job in list(lane.unconfirmed.items()):
                dispatcher._untrack(key, job)
                dispatcher._ledger.refused(job, "it does not answer")
        withdraw(dispatcher, site, trouble)

    around(patch, Dispatcher, "withdraw", resend)


@planted("has not succeeded", needs_grid=True)
def broker_takes_a_failed_node_for_a_success(patch):
    def lenient(follow, ledger, ended, successor):
        follow(ledger, replace(ended, exit_code=0), successor)

    around(patch, Ledger, "_follow", lenient)


@planted("is lost", "another command has fetched it", needs_grid=True)
def broker_lets_a_site_forget_output_that_it_has_not_stored(patch):
    async def none_fetched(_, endings):
        return set(endings)

    patch.setattr(Collector, "_fetch", none_fetched)


@pytest.mark.timeout(600)
@pytest.mark.parametrize(("plant", "symptoms", "needs_grid"), PLANTED)
def test_it_is_caught_when_the(monkeypatch, plant, symptoms, needs_grid):
    plant(monkeypatch)
    seeds = [seed for seed in range(MOST_SEEDS) if (seed % GRID_EVERY == 0) == needs_grid]
    with simulated():
        failures = filter(None, (simulate(seed).failure for seed in seeds))
        assert any(symptom in failure for failure in failures for symptom in symptoms)
