"""What an explanation gives away, and what it holds on to."""

import weakref

from msgspec.structs import replace

from gridmill.model.job import State
from gridmill.server.core.explain import Explainer
from harness.simulation import ModelNode, Simulation


def test_why_a_start_was_put_off_is_told_only_to_those_who_may_inspect():
    world = Simulation(ModelNode("a", 1))
    reason = "cannot write /home/ana/secret"
    job = replace(
        world.job(world.submit(start_after=world.now + 60)),
        attempt=1,
        history=((world.now, f"requeued: {reason}"),),
    )
    assert job.state is State.DEFERRED
    assert Explainer(world.core, lambda _: True, lambda _: True).explain(job).details == [reason]
    assert Explainer(world.core, lambda _: True, lambda _: False).explain(job).details == []


def test_an_explainer_is_freed_without_the_collector():
    """It holds every job, even those of a state that the server has replaced."""
    explainer = Explainer(Simulation(ModelNode("a", 1)).core, lambda _: True)
    reference = weakref.ref(explainer)
    del explainer
    assert reference() is None
