"""What goes wrong, and when. Each seed has its own mix, and all of it stops after a while."""

import signal
from typing import NamedTuple

from simulation.network import Weather

_STORM_SECONDS = 3.0
_DAEMONS = ("server", "broker", "agent", "launcher", "shepherd")


class Crash(NamedTuple):
    commit_point: int
    with_machine: bool


class Faults:
    def __init__(self, world):
        self.commit_points = 0
        """Each commit has two: just before it, and just after."""
        self._world, self._kernel = world, world.kernel
        self._chance = world.kernel.chance("faults")
        self._planned = None
        self._crash_chance = 0.0

    def begin(self, crash, *, is_stormy):
        self._planned = crash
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
        kinds = [self._kill, self._stop, self._stall, self._reboot, self._fill, self._cut_off]
        kinds = chance.sample([*kinds, self._set_clock], 4)
        for _ in range(chance.randint(0, 8)):
            self._kernel.after(
                chance.uniform(0, _STORM_SECONDS), self._befall, chance.choice(kinds)
            )
        self._kernel.after(_STORM_SECONDS, self._calm)

    def _calm(self):
        self._world.network.weather, self._crash_chance = Weather(), 0.0

    def _on_commit_point(self, process, side):
        if self._planned and self._planned.commit_point == self.commit_points:
            is_crash, with_machine = True, self._planned.with_machine
        else:
            is_crash = process.chance.random() < self._crash_chance
            with_machine = process.chance.random() < 0.25
        self.commit_points += 1
        if is_crash and not self._kernel.is_over:
            self._kernel.strike(f"{process.kind} crashed {side} a commit", process.name)
            if with_machine:
                self._kernel.after(0, self._reboot, process.machine)
            self._crash(process)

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
            self._world.record.on_mishap(process.machine)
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

    def _fill(self, machine):
        self._kernel.note(f"the disk of {machine.name} is full")
        machine.full_until = self._kernel.now + self._a_while()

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
