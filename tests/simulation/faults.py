"""What goes wrong, and when. Each seed has its own mix, and all of it stops after a while."""

import signal

from simulation.network import Weather

_STORM_SECONDS = 3.0
_DAEMONS = ("server", "broker", "agent", "launcher", "shepherd")


class Faults:
    def __init__(self, world):
        self.commit_points = 0
        """Each commit has two: just before it, and just after."""
        self._world, self._kernel = world, world.kernel
        self._chance = world.kernel.chance("faults")
        self._crash_point = None
        self._crash_chance = self._failure_chance = 0.0

    def begin(self, crash_point, *, is_stormy):
        self._crash_point = crash_point
        self._world.disks.on_commit_point = self._on_commit_point
        if is_stormy:
            self._storm()

    def _storm(self):
        chance, world = self._chance, self._world
        world.network.weather = Weather(
            delay=chance.choice((0, 0.02, 0.1)),
            split=chance.choice((0, 0.2)),
            rupture=chance.choice((0, 0.02, 0.1)),
            repeat=chance.choice((0, 0.3)),
        )
        self._crash_chance = chance.choice((0, 0.01, 0.04))
        self._failure_chance = chance.choice((0, 0, 0.02))
        kinds = [self._kill, self._stop, self._stall, self._reboot, self._cut_off, self._set_clock]
        kinds = chance.sample([*kinds, self._kill], 3)
        for _ in range(chance.randint(0, 8)):
            seconds = chance.uniform(0, _STORM_SECONDS)
            self._kernel.after(seconds, self._befall, chance.choice(kinds))
        self._kernel.after(_STORM_SECONDS, self._calm)

    def _calm(self):
        self._world.network.weather = Weather()
        self._crash_chance = self._failure_chance = 0.0

    def _on_commit_point(self, process, side):
        is_planned = self.commit_points == self._crash_point
        self.commit_points += 1
        if is_planned or process.chance.random() < self._crash_chance:
            self._kernel.strike(f"{process.kind} crashed {side} a commit", process.name)
            if process.chance.random() < 0.25:
                self._kernel.after(0, self._reboot, process.machine)
            self._crash(process)
        elif process.chance.random() < self._failure_chance:
            self._fill(process.machine, process.chance.choice((0.001, 0.5)))

    def _befall(self, fault):
        site = self._chance.choice(self._world.sites)
        machine = self._chance.choice((site.head, self._chance.choice(site.nodes)))
        if machine.processes():
            fault(machine)

    def _victim(self, machine):
        kinds = [kind for kind in _DAEMONS if machine.processes(kind)]
        return self._chance.choice(machine.processes(self._chance.choice(kinds)))

    def _a_while(self):
        return self._chance.choice((0.05, 0.5, 3.0)) * self._chance.random()

    def _crash(self, process):
        if process.kind == "shepherd":
            self._world.record.orphanings[process.machine.name].append(self._kernel.now)
        process.kill()

    def _kill(self, machine):
        victim = self._victim(machine)
        self._kernel.strike(f"{victim.kind} killed", victim.name)
        self._crash(victim)

    def _stop(self, machine):
        if (victim := self._victim(machine)).kind != "shepherd":
            self._kernel.strike(f"{victim.kind} stopped", victim.name)
            victim.signal(signal.SIGTERM)

    def _stall(self, machine):
        victim = self._victim(machine)
        self._kernel.strike("stall", victim.name)
        victim.stall(self._a_while())

    def _fill(self, machine, seconds):
        self._kernel.note(f"the disk of {machine.name} is full")
        machine.full_until = self._kernel.now + seconds

    def _cut_off(self, machine):
        self._kernel.strike("partition", machine.name)
        machine.cut_off_until = self._kernel.now + self._a_while()
        self._world.network.cut_off(machine)

    def _set_clock(self, machine):
        self._kernel.strike("clock step", machine.name)
        machine.clock_error += self._chance.uniform(-20, 20)

    def _reboot(self, machine):
        if not machine.is_up:
            return
        self._kernel.strike("power loss", machine.name)
        self._world.network.cut_off(machine)
        machine.is_up, machine.boots = False, machine.boots + 1
        for process in machine.processes():
            process.kill()
        self._world.record.on_power_loss(machine)
        self._world.disks.lose_power(machine, self._chance)
        self._kernel.after(self._a_while(), self._power_on, machine)

    def _power_on(self, machine):
        machine.is_up = True
        next(site for site in self._world.sites if machine in site.machines).boot(machine)
