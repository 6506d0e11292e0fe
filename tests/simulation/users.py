"""Users, who submit, hold and delete through the real client, and then check what they are told."""

import time
from functools import partial

from greenlet import getcurrent

from gridmill import Client, RefusedError
from gridmill.model.errors import Fault
from gridmill.model.outcome import Cause
from simulation.record import Wish
from simulation.sites import NODE_MEMORY_BYTES, NODE_SLOTS, USERS

PATIENCE_SECONDS = 200


class User:
    def __init__(self, world, name, steps):
        self._world, self._name, self._steps = world, name, steps
        self._record, self._kernel = world.record, world.kernel
        self._chance = world.kernel.chance(name)
        self._held = set()
        self._jobs = {}
        """By id, the wish of each job that has been acknowledged."""

    def live(self):
        self._client = Client(self._world.sites[0].home.path, retry_seconds=PATIENCE_SECONDS)
        for _ in range(self._steps):
            time.sleep(self._chance.choice((0, 0.1, 1)) * self._chance.random())
            if self._jobs and self._chance.random() < 0.25:
                self._meddle(self._chance.choice(list(self._jobs)))
            else:
                self._submit()
        time.sleep(self._chance.random())
        self._finish()

    def _wish(self, **more):
        chance, wishes = self._chance, self._record.wishes
        seconds = chance.choice((0.001, 0.1, 1)) * chance.random()
        status, is_rerunnable = chance.choice((0, 0, 3)), chance.random() < 0.5
        wish = Wish(f"label-{len(wishes)}", self._name, seconds, status, is_rerunnable, **more)
        wishes[wish.label] = wish
        return wish

    def _insist(self, request, *arguments, **options):
        """The client retries by itself, but not when it is told that a disk is full."""
        while True:
            try:
                return request(*arguments, **options)
            except RefusedError as error:
                if error.fault is not Fault.SYSTEM:
                    raise
                self._kernel.strike("refused request", getcurrent().name)
                time.sleep(0.3)

    def _require(self, is_kept, promise, told):
        if not is_kept:
            self._kernel.fail(f"{promise}: {told}")


class BatchUser(User):
    def _submit(self):
        chance, site = self._chance, self._world.sites[0]
        wish = self._wish(queue=chance.choice(("batch", "batch", "lab")))
        kind = "lab" if wish.queue == "lab" else "general"
        wish.nodes = chance.choice((1, 1, list(site.properties.values()).count(kind)))
        wish.slots = chance.randint(1, NODE_SLOTS)
        wish.is_held = chance.random() < 0.2
        resources = {"nodes": f"{wish.nodes}:ppn={wish.slots}"}
        options = {"options": ["-r", "y" if wish.is_rerunnable else "n"]}
        if wish.nodes == 1 and chance.random() < 0.3:
            resources["mem"] = wish.memory_bytes = NODE_MEMORY_BYTES * 3 // 4
        if chance.random() < 0.05:
            resources["walltime"] = wish.walltime_seconds = 1
            wish.seconds = 10 * PATIENCE_SECONDS
        elif chance.random() < 0.25:
            wish.tasks, wish.most_running = (1, 2, 3), chance.randint(1, 3)
            wish.family = wish.label
            options["array"] = f"1-3%{wish.most_running}"
        if self._jobs and chance.random() < 0.3:
            job_id, other = chance.choice(list(self._jobs.items()))
            wish.needs = [(kind := chance.choice(("afterok", "afterany")), other)]
            options["depend"] = f"{kind}{'array' * (len(other.tasks) > 1)}:{job_id}"
        submit = partial(self._client.submit, queue=wish.queue, hold=wish.is_held, **options)
        try:
            job_id = self._insist(submit, wish.label, resources=resources)
        except RefusedError as error:
            is_shut_out = wish.queue == "lab" and USERS[self._name][1] != "lab"
            is_doomed = error.fault is Fault.BAD_DEPENDENCY and self._has_failed(other)
            self._require(is_shut_out or is_doomed, "a good job is refused", error)
            return
        self._kernel.note(f"{wish.label} is acknowledged as {job_id}")
        self._require(job_id not in self._jobs, "a job is lost, and its id used again", job_id)
        self._jobs[job_id] = wish

    def _meddle(self, job_id):
        if self._chance.random() < 0.5:
            self._jobs[job_id].is_deleted = True
            self._change(self._client.cancel, job_id)
        else:
            self._change(self._client.hold, job_id)
            self._held.add(job_id)

    def _change(self, request, job_id):
        self._kernel.note(f"{self._name} asks to {request.__name__} {job_id}")
        try:
            self._insist(request, job_id)
        except RefusedError as error:
            self._require(error.fault is Fault.WRONG_STATE, "a job is lost", error)

    def _finish(self):
        for job_id, wish in self._jobs.items():
            if wish.is_held or job_id in self._held:
                wish.is_held = False
                self._change(self._client.release, job_id)
        try:
            self._insist(self._client.wait_all, self._jobs)
        except RefusedError as error:
            self._require(False, "a job is lost", error)
        for job_id, wish in self._jobs.items():
            tasks = self._insist(self._client.jobs, [job_id], tasks=True)
            for task, told in zip(wish.tasks, tasks, strict=True):
                self._kernel.note(f"{told.id} has ended: {told.cause}, {told.exit_status}")
                self._kernel.reached[f"job {told.cause}"] += 1
                self._require(self._is_true(told, wish, task), "a job is lost", told)

    def _is_true(self, told, wish, task):
        runs = self._record.scripts(wish, task)
        if not all(run.has_ended for run in runs):
            return False
        match told.cause:
            case Cause.EXITED:
                return runs and runs[-1].returncode == told.exit_status == wish.status
            case Cause.CANCELLED:
                return wish.is_deleted
            case Cause.WALLTIME:
                return wish.walltime_seconds
            case Cause.DEPENDENCY:
                return not runs and any(self._has_failed(other) for _, other in wish.needs)
            case Cause.REBOOT:
                return not wish.is_rerunnable and any(map(self._record.outages.get, told.hosts))
            case Cause.UNKNOWN:
                return any(map(self._record.orphanings.get, told.hosts))
        return False

    def _has_failed(self, wish):
        (job_id,) = (job_id for job_id, each in self._jobs.items() if each is wish)
        return self._insist(self._client.job, job_id).exit_status != 0


class GridUser(User):
    def _submit(self):
        chance = self._chance
        kind = chance.choice(("job", "collection", "dag"))
        wishes = [self._wish() for _ in range(1 if kind == "job" else chance.randint(2, 3))]
        is_held, most_running = chance.random() < 0.2, chance.choice((0, 0, 1))
        for at, wish in enumerate(wishes):
            wish.is_held = is_held
            wish.input = chance.choice((None, wish.label.encode(), b"common"))
            if kind == "dag":
                wish.family, wish.most_running = wishes[0].label, most_running
                wish.needs = [("afterok", each) for each in wishes[:at] if chance.random() < 0.7]
        jdl = self._jdl(kind, wishes)
        job_id = self._insist(self._client.grid.submit, jdl, register_only=is_held)
        self._kernel.note(f"{[each.label for each in wishes]} are acknowledged as {job_id}")
        self._jobs[job_id] = wishes

    def _jdl(self, kind, wishes):
        ads = {wish: self._ad(wish) for wish in wishes}
        if kind == "job":
            return ads[wishes[0]]
        if kind == "collection":
            return f'Type = "collection"; Nodes = {{{", ".join(ads.values())}}};'
        nodes = "".join(f"n{at} = {ad};" for at, ad in enumerate(ads.values()))
        order = ", ".join(
            f"{{n{wishes.index(other)}, n{at}}}"
            for at, wish in enumerate(wishes)
            for _, other in wish.needs
        )
        limit = f"max_running_nodes = {wishes[0].most_running};"
        return f'Type = "dag"; {limit} Nodes = [{nodes}]; Dependencies = {{{order}}};'

    def _ad(self, wish):
        inputs = ""
        if wish.input:
            (folder := self._world.folder / wish.label).mkdir()
            (folder / "in").write_bytes(wish.input)
            inputs = f'InputSandbox = "{folder}/in";'
        return f"""[Executable = "/bin/job"; Arguments = "{wish.label}"; OutputSandbox = "out";
            RetryCount = {int(wish.is_rerunnable)}; {inputs}]"""

    def _meddle(self, job_id):
        wishes = self._jobs[job_id]
        if len(wishes) > 1 and self._chance.random() < 0.5:
            nodes = self._insist(self._client.grid.nodes, job_id)
            at = self._chance.randrange(len(nodes))
            job_id, wishes = nodes[at].id, [wishes[at]]
        self._kernel.note(f"{self._name} asks to cancel {job_id}")
        for wish in wishes:
            wish.is_deleted = True
        self._insist(self._client.grid.cancel, job_id)

    def _finish(self):
        grid = self._client.grid
        for job_id, wishes in self._jobs.items():
            if wishes[0].is_held and not all(each.is_deleted for each in wishes):
                for wish in wishes:
                    wish.is_held = False
                try:
                    self._insist(grid.start, job_id)
                except RefusedError as error:  # Cancelling one node of a DAG can end them all.
                    is_over = error.fault is Fault.WRONG_STATE
                    is_excused = is_over and any(each.is_deleted for each in wishes)
                    self._require(is_excused, "a job is lost", error)
        for job in self._insist(grid.wait_all, self._jobs):
            members = self._insist(grid.nodes, job.id) if job.nodes else [job]
            told = dict(zip(self._jobs[job.id], members, strict=True))
            outputs = self._insist(self._outputs, members)
            for wish, member in told.items():
                self._kernel.note(f"{wish.label} has ended: {member.state}, {member.reason}")
                self._kernel.reached[f"grid job {member.state}"] += 1
                is_true = self._is_true(told, wish, outputs.get(member.id))
                self._require(is_true, "a job is lost", member)

    def _outputs(self, jobs):
        return {job.id: data for job, _, data in self._client.grid.chunks(jobs)}

    def _is_true(self, told, wish, output):
        runs, job = self._record.scripts(wish), told[wish]
        if not all(run.has_ended for run in runs):
            return False
        match job.state:
            case "Done":
                return runs and (runs[-1].returncode, runs[-1].output) == (job.exit_code, output)
            case "Cancelled":
                return wish.is_deleted
            case "Aborted" if any(told[other].exit_code != 0 for _, other in wish.needs):
                return not runs
            case "Aborted":
                mishaps = (self._record.mishaps(wish, node) for node in self._record.properties)
                return sum(map(len, mishaps)) > wish.is_rerunnable
        return False
