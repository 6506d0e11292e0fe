"""Adds the commands to the wheel as plain scripts.

An entry point's wrapper imports `re` and more, which would take longer than `qsub` does.
"""

import runpy
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class ScriptsHook(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        scripts = runpy.run_path(str(Path(self.root, "src/gridmill/cli/scripts.py")))
        self._folder = TemporaryDirectory()
        for name in scripts["COMMANDS"]:
            path = Path(self._folder.name, name)
            path.write_text(scripts["portable_script"](name))
            path.chmod(0o755)
            build_data["shared_scripts"][str(path)] = name

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self._folder.cleanup()
