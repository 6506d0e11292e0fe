"""Where each command of each dialect is. Most sites use few, so each is loaded at its first use."""

from collections.abc import Iterator, Mapping
from importlib import import_module

from gridmill.dialects.choice import Choice, Command

_MODULES = {
    "torque": {
        "torque.jobcontrol": "qdel qhold qrls qsig qrerun",
        "torque.queuecontrol": "qmove qorder qrun qenable qdisable qstart qstop",
        "maui.jobs": "showq checkjob showstart diagnose",
        "maui.reservations": "setres showres releaseres",
        "torque.*": "pbsnodes qalter qmgr qselect qstat tracejob",
    },
    "pbspro": {
        "pbspro.jobcontrol": "qdel qrerun qalter qselect qhold qrls qsig",
        "pbspro.*": "pbsnodes qstat",
    },
    "sge": {
        "gridengine.jobcontrol": "qdel qhold qrls",
        "gridengine.qrsh": "qlogin qrsh",
        "gridengine.*": "qacct qalter qconf qhost qmod qstat",
    },
}
"""By dialect. A module lists its `COMMANDS`; or, for `*`, is named after its one command."""


class Commands(Mapping[str, Choice]):
    def __init__(self, qsub: Choice) -> None:
        self._loaded = {"qsub": qsub}
        self._places: dict[str, dict[str, str]] = {"qsub": {}}
        for dialect, modules in _MODULES.items():
            for module, names in modules.items():
                for name in names.split():
                    self._places.setdefault(name, {})[dialect] = module

    def __getitem__(self, name: str) -> Choice:
        if name not in self._loaded:
            places = self._places[name].items()
            self._loaded[name] = Choice({dialect: _load(at, name) for dialect, at in places})
        return self._loaded[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._places)

    def __len__(self) -> int:
        return len(self._places)


def _load(place: str, name: str) -> Command:
    module = import_module(f"gridmill.dialects.{place.replace('*', name)}")
    commands: list[Command] = [getattr(module, name.upper())] if "*" in place else module.COMMANDS
    return next(command for command in commands if command.syntax.name == name)
