"""Whatever users, nodes and crashes do, in whatever order, the core keeps its promises."""

from collections import Counter
from contextlib import suppress

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule
from msgspec.structs import replace

from gridmill import RefusedError
from gridmill.dialects.torque.values import parse_array, parse_resources
from gridmill.model.ids import JobKey
from gridmill.model.job import Condition, Depends, Event, State
from gridmill.model.outcome import Cause
from gridmill.model.resources import merged, request_of
from gridmill.server.core import control, dispatch, loss, runs, suspension
from gridmill.server.core.admission import Submission
from gridmill.server.core.cluster import run_id
from harness.simulation import GB, ModelNode, Simulation, is_first, on_report

picks = st.integers(0, 1000)
requests = st.sampled_from(
    [
        "",
        "",
        "nodes=1:ppn=2",
        "nodes=2",
        "nodes=2:gpus=1,walltime=900",
        "gpus=1,walltime=600",
        "procs=3",
        "procs=3,place=scatter",
        "select=2:ncpus=2:mem=1gb",
        "select=2:mem=3gb+1:ncpus=2",
        "mem=3gb",
        "pmem=2gb,ncpus=2",
        "naccesspolicy=singlejob",
    ]
)
arrays = st.sampled_from([None, None, "1-3", "0-8:2%2", "1,5%1"])
ranges = st.sampled_from([None, None, None, "1", "2-4"])


class Promises(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.world = Simulation(ModelNode("a", 2, 4 * GB, 1), ModelNode("b", 3, 8 * GB, 2))
        self.accepted = []
        """Every job and task whose submission was acknowledged."""
        self.submitted = []
        self.conditions = {}
        self.rerun_allowances = Counter()
        self.final = {}
        self.given_up = set()

    def pick(self, pick):
        keys = self.submitted + self.accepted
        return self.world.job(keys[pick % len(keys)])

    def node(self, pick):
        return list(self.world.nodes.values())[pick % len(self.world.nodes)]

    def live_runs(self):
        return {
            run: job
            for node in self.world.nodes.values()
            for run, job in node.running.items()
            if (node.name, run) not in self.given_up
        }

    def scripts_on(self, node):
        return [run for run, job in node.running.items() if is_first(node, job)]

    def act(self, handler, *arguments, **options):
        """A refusal is an answer too, but it must leave everything as it was."""
        self.world.commit()
        before = self.world.stored_jobs()
        try:
            self.world.event(handler, *arguments, **options)
        except RefusedError:
            assert self.world.stored_jobs() == before

    def enter(self, resources, **options):
        with suppress(RefusedError):
            key = self.world.submit(resources, **options)
            assert key not in self.submitted
            self.submitted.append(key)
            array = self.world.job(key).array
            self.accepted += (
                [JobKey(key.number, index) for index in array.indices] if array else [key]
            )
            return key
        return None

    @rule(
        resources=requests,
        array=arrays,
        held=st.booleans(),
        rerunnable=st.booleans(),
        delay=st.sampled_from([0, 0, 50]),
    )
    def submit(self, resources, array, held, rerunnable, delay):
        start_after = self.world.now + delay
        self.enter(
            resources, array=array, holds="u" * held, rerunnable=rerunnable, start_after=start_after
        )

    @precondition(lambda self: self.submitted)
    @rule(
        pick=picks, array=arrays, event=st.sampled_from(Event), tasks=st.sampled_from([None, 0, 2])
    )
    def submit_dependent(self, pick, array, event, tasks):
        condition = Condition(event, self.pick(pick).key, tasks)
        if key := self.enter("", array=array, depends=Depends((condition,))):
            self.conditions[key.number] = condition

    @rule(resources=requests, array=arrays, event=st.sampled_from(Event))
    def submit_pair_in_reverse(self, resources, array, event):
        later = self.enter(resources, array=array, depends=Depends(awaited=1))
        if earlier := later and self.enter("", precedes=[Condition(event, later)]):
            self.conditions[later.number] = Condition(event, earlier)

    @rule(resources=requests, held=st.booleans())
    def submit_gang(self, resources, held):
        if leader := self.enter(resources, depends=Depends(gang_size=1)):
            self.enter("", holds="u" * held, depends=Depends(gang_leader=leader))

    @precondition(lambda self: self.submitted)
    @rule(pick=picks, tasks=ranges, verb=st.sampled_from(["cancel", "hold", "release", "release"]))
    def control(self, pick, tasks, verb):
        job, indices = self.pick(pick), tasks and parse_array(tasks)[0]
        if verb == "cancel":
            self.act(control.cancel, job, indices, "ana")
        else:
            self.act(
                control.set_holds,
                job,
                indices,
                "ana",
                **{"add" if verb == "hold" else "remove": "u"},
            )

    @precondition(lambda self: self.submitted)
    @rule(pick=picks, tasks=ranges, resources=requests, priority=st.integers(-1, 1))
    def alter(self, pick, tasks, resources, priority):
        def change(job):
            spec = replace(
                job.spec, resources=merged(parse_resources(resources)), priority=priority
            )
            limit = job.array.running_limit if job.array else 0
            return Submission(job.owner, spec, job.details, job.holds, running_limit=limit)

        self.act(control.alter, self.pick(pick), tasks and parse_array(tasks)[0], "ana", change)

    @precondition(lambda self: self.submitted)
    @rule(pick=picks)
    def rerun(self, pick):
        job = self.pick(pick)
        self.act(control.rerun, job, "rerun", force=False)
        for each in self.world.core.jobs:
            if each.state is State.RUNNING and each.run.stop and each.run.stop.cause is Cause.RERUN:
                self.rerun_allowances[run_id(each)] = 1

    @precondition(lambda self: self.submitted)
    @rule(
        pick=picks,
        change=st.sampled_from([suspension.suspend, suspension.suspend, suspension.resume]),
        as_operator=st.booleans(),
        then=st.sampled_from(["", "", "cancel", "reconnect"]),
    )
    def suspend_or_resume(self, pick, change, as_operator, then):
        def paused():
            return {job.key for job in self.world.core.jobs if job.run and job.run.is_paused}

        if then == "reconnect":
            self.world.settle()
        running = [job for job in self.world.core.jobs if job.state is State.RUNNING]
        job, before = running[pick % len(running)] if running else self.pick(pick), paused()
        self.act(change, job, "someone", as_operator=as_operator)
        assert as_operator or paused() == before
        if then == "cancel":
            self.act(control.cancel, self.world.job(job.key), None, "ana", grace_seconds=600)
        elif then == "reconnect":
            self.world.restart_server()
            self.world.settle()

    @rule(pick=picks, count=st.integers(1, 6))
    def deliver(self, pick, count):
        node = self.node(pick)
        self.world.connect(node)
        for _ in range(count):
            if node.orders:
                self.world.deliver_order(node)
            if node.reports:
                self.world.deliver_report(node)

    @rule(pick=picks, returncode=st.integers(0, 1), declined=st.sampled_from([False] * 5 + [True]))
    def end_run(self, pick, returncode, declined):
        node = self.node(pick)
        if ending := [*self.scripts_on(node), *node.halted]:
            run = ending[pick % len(ending)]
            self.world.end_run(node, run, returncode, Cause.NOT_STARTED if declined else None)

    @rule(pick=picks)
    def end_run_with_output_to_deliver(self, pick):
        node = self.node(pick)
        if scripts := self.scripts_on(node):
            self.world.end_run(node, scripts[pick % len(scripts)], undelivered="")

    @rule(pick=picks)
    def deliver_output(self, pick):
        self.world.deliver_output(self.node(pick))

    @rule(pick=picks)
    def give_up_node(self, pick):
        node = self.node(pick)
        self.world.disconnect(node)
        for job in self.world.core.runs_on(node.name):
            self.rerun_allowances[run_id(job)] |= job.spec.rerunnable
            self.given_up.add((node.name, run_id(job)))
        self.world.event(loss.give_up_node, node.name, "lost")

    @rule(pick=picks)
    def reboot(self, pick):
        node = self.node(pick)
        self.world.disconnect(node)
        for run, job in list(node.running.items()):
            self.rerun_allowances[run] |= job.spec.rerunnable
            self.world.end_run(node, run, cause=Cause.REBOOT)

    @rule(pick=picks)
    def lose_agent(self, pick):
        self.world.disconnect(self.node(pick))

    @rule(pick=picks)
    def crash_server_before_its_commit(self, pick):
        node = self.node(pick)
        if node.reports:
            on_report(self.world.core, node)
            dispatch.advance(self.world.core)
        self.world.restart_server()

    @rule(seconds=st.sampled_from([1, 60, 400]))
    def pass_time(self, seconds):
        self.world.now += seconds
        self.world.commit()

    @invariant()
    def no_node_is_oversubscribed(self):
        """Judged by what really runs, and by what it asked for rather than what it was given."""
        for node in self.world.nodes.values():
            assert len({(node.name, run) in self.given_up for run in node.running}) <= 1
        running = self.live_runs().values()
        for job in running:
            request = request_of(job.resources)
            assert sum(len(share.slots) for share in job.run.shares) == request.slots
            assert sum(share.memory_bytes for share in job.run.shares) >= sum(
                chunk.nodes * chunk.memory_bytes for chunk in request.chunks
            )
            for share in job.run.shares if request.loose_chunks else ():
                whole = [request.loose_chunks[kind] for kind in share.chunks]
                assert len(share.slots) == sum(chunk.slots for chunk in whole)
                assert share.memory_bytes == sum(chunk.memory_bytes for chunk in whole)
        for node in self.world.nodes.values():
            here = [
                (job, share)
                for run, job in node.running.items()
                for share in job.run.shares
                if share.node == node.name and (node.name, run) not in self.given_up
            ]
            slots = [slot for _, share in here for slot in share.slots]
            assert len(slots) == len(set(slots))
            assert set(slots) <= set(range(node.slots))
            gpus = [gpu for _, share in here for gpu in share.gpus]
            assert len(gpus) == len(set(gpus) & set(range(node.gpus)))
            assert sum(share.memory_bytes for _, share in here) <= node.memory_bytes
            assert len(here) <= 1 or not any(request_of(job.resources).exclusive for job, _ in here)

    @invariant()
    def a_node_that_has_had_its_orders_treats_each_run_as_the_server_shows_it(self):
        for node in self.world.nodes.values():
            for run in node.running if node.connected and not node.orders else ():
                if not (job := runs.current(self.world.core, node.name, run)):
                    continue
                assert node.deadlines[run] == job.deadline_seconds
                assert job.run.stop or node.suspended[run] == job.is_suspended
                assert not job.run.stop or node.halted[run] == job.run.stop

    @invariant()
    def no_grace_lets_a_run_go_on_while_its_walltime_stands_still(self):
        for job in self.world.core.jobs:
            if job.run and job.run.stop and job.run.is_paused:
                assert job.run.stop.grace_seconds <= self.world.core.site.kill_delay(job.spec.queue)

    @invariant()
    def a_script_starts_only_once_all_its_sisters_have_had_the_run(self):
        for run, job in self.live_runs().items():
            if self.world.starts[run]:
                assert all(run in self.world.nodes[each.node].deadlines for each in job.run.shares)

    @invariant()
    def no_array_runs_over_its_limit(self):
        running = Counter(run.number for run in self.live_runs())
        for number, count in running.items():
            array = self.world.job(JobKey(number)).array
            assert count <= (array.running_limit or count if array else 1)

    @invariant()
    def no_job_runs_twice_unless_it_was_meant_to(self):
        assert set(self.world.starts.values()) <= {1}
        excess = Counter()
        for run in self.world.starts:
            result = self.world.results.get(run)
            declined = result and result.cause is Cause.NOT_STARTED
            excess[run.job] += not declined and not self.rerun_allowances[run]
        assert max(excess.values(), default=0) <= 1

    @invariant()
    def no_job_is_lost_and_an_end_is_final(self):
        for key in self.accepted:
            job = self.world.job(key)
            assert job is not None
            if key in self.final or job.outcome:
                assert (
                    self.final.setdefault(key, job.outcome.exit_status) == job.outcome.exit_status
                )
            if job.outcome and job.outcome.cause is Cause.EXITED:
                real = self.world.results[run_id(job)]
                assert replace(job.outcome, detail="") == real

    @invariant()
    def nothing_runs_before_what_it_needs_has_ended(self):
        for run in self.world.starts:
            condition = self.conditions.get(run.number)
            if condition and condition.event is not Event.STARTED:
                target = self.world.job(condition.target)
                if not (target.array and condition.tasks):
                    wanted = {
                        Event.SUCCEEDED: [True],
                        Event.FAILED: [False],
                        Event.ENDED: [True, False],
                    }
                    assert target.outcome.succeeded in wanted[condition.event]

    @invariant()
    def the_counts_are_those_of_the_listing(self):
        listed = self.world.core.jobs.listed
        states = Counter(self.world.job(key).state for key in self.accepted if key.number in listed)
        assert {
            state: count for (_, state), count in self.world.core.jobs.counts.items() if count
        } == states

    def teardown(self):
        """Once the faults stop and the holds are lifted, every job ends or has a reason not to."""
        for key in self.submitted:
            self.act(control.set_holds, self.world.job(key), None, "ana", remove="u")
        self.world.pass_time(700)
        while running := self.world.running():
            if self.world.job(running[0]).run.ending:
                for node in self.world.nodes.values():
                    self.world.deliver_output(node)
            else:
                self.world.finish(running[0])
            self.world.pass_time(700)
        for job in map(self.world.job, self.accepted):
            depends = job.depends
            waits_for_others = (
                depends.conditions or depends.awaited or depends.gang_size or depends.gang_leader
            )
            assert job.state is State.FINISHED or (job.state is State.HELD and waits_for_others)
            assert all(
                self.world.job(each.target).outcome is None
                for each in depends.conditions
                if not job.outcome
            )
        assert not self.world.core.conditions.musters
        assert not any(node.running or node.ended for node in self.world.nodes.values())
        self.no_job_runs_twice_unless_it_was_meant_to()
        self.no_job_is_lost_and_an_end_is_final()
        self.nothing_runs_before_what_it_needs_has_ended()


TestPromises = Promises.TestCase
TestPromises.settings = settings(max_examples=150, stateful_step_count=50)
