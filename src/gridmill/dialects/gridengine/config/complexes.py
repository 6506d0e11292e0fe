"""Complexes: the built-in resources, the site's countable ones, and the nodes' properties."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from msgspec.structs import replace

from gridmill.dialects.gridengine.config import values
from gridmill.dialects.gridengine.config.kind import Findings, Note, put
from gridmill.dialects.gridengine.config.records import NONE, Entry
from gridmill.dialects.gridengine.resources import NAMES
from gridmill.model.errors import Fault, RefusedError
from gridmill.model.resources import is_built_in
from gridmill.model.settings import Settings
from gridmill.model.site import Site
from gridmill.scheduler.state import countables

GPUS = ("gpu", "gpus", "ngpus")
MEMORY = {"h_vmem": "pvmem", "mem_free": "pmem", "virtual_free": "pmem", "m_mem_free": "pmem"}

_ROW = re.compile(r"\S+ [A-Z]+ (?:[<>=!]=|[<>]|EXCL) (?:[A-Z]+ ){2}\S+ \S+.*", re.IGNORECASE)
_LAYOUT = "{:<19} {:<10} {:<9} {:<5} {:<11} {:<10} {:<8} {}\n"
_FOOTER = "# >#< starts a comment but comments are not saved across edits --------\n"


class Complex(NamedTuple):
    name: str
    shortcut: str
    type: str
    relop: str = "<="
    requestable: str = "YES"
    consumable: str = "NO"
    default: str = "0"
    urgency: str = "0"

    @property
    def is_countable(self) -> bool:
        is_own = not (self.name in _SHIPPED or self.name in GPUS or is_built_in(self.name))
        return is_own and self.consumable != "NO" and self.type in ("INT", "DOUBLE", "RSMAP")


_KINDS = {
    ("BOOL", "=="): "display_win_gui:dwg rerun:re",
    ("DOUBLE", ">="): "cpu load_avg:la load_long:ll load_medium:lm load_short:ls "
    "np_load_avg:nla np_load_long:nll np_load_medium:nlm np_load_short:nls",
    ("HOST", "=="): "hostname:h",
    ("INT", "<="): "m_core:core m_socket:socket m_thread:thread",
    ("INT", "=="): "num_proc:p seq_no:seq",
    ("MEMORY", "<="): "h_core h_data h_fsize h_rss h_stack s_core s_data s_fsize s_rss s_stack "
    "s_vmem mem_total:mt swap_free:sf swap_total:st virtual_total:vt",
    ("MEMORY", ">="): "mem_used:mu swap_rate:sr swap_rsvd:srsv swap_used:su virtual_used:vu",
    ("STRING", "=="): "arch:a calendar:c m_topology:topo m_topology_inuse:utopo qname:q tmpdir:tmp",
    ("TIME", "<="): "h_cpu h_rt min_cpu_interval:mci s_cpu s_rt",
}
"""Those that Grid Engine wants in every list of complexes, and that nothing consumes."""
_NOTHING = {"HOST": NONE, "STRING": NONE, "TIME": "0:0:0"}


def _plain(item: str, kind: str, relop: str) -> Complex:
    name, _, shortcut = item.partition(":")
    requestable = "YES" if name in NAMES else "NO"
    return Complex(
        name, shortcut or name, kind, relop, requestable, default=_NOTHING.get(kind, "0")
    )


_BUILT_IN = (
    *(_plain(item, *kind) for kind, items in _KINDS.items() for item in items.split()),
    Complex("exclusive", "excl", "BOOL", "EXCL", consumable="YES", urgency="1000"),
    Complex("gpu", "gpu", "INT", consumable="JOB"),
    Complex("h_vmem", "h_vmem", "MEMORY", consumable="YES"),
    Complex("mem_free", "mf", "MEMORY", consumable="YES"),
    Complex("slots", "s", "INT", consumable="YES", default="1", urgency="1000"),
    Complex("virtual_free", "vf", "MEMORY", consumable="YES"),
)
_SHIPPED = frozenset(row.name for row in _BUILT_IN) - {"gpu"}


def is_row(entry: Entry) -> bool:
    return _ROW.fullmatch(entry.value) is not None


def complex_of(entry: Entry) -> Complex:
    if not is_row(entry):
        raise RefusedError(
            Fault.BAD_VALUE, f"a complex has the columns {' '.join(Complex._fields)}"
        )
    shortcut, *columns = entry.value.split()[: len(Complex._fields) - 1]
    return Complex(entry.key, shortcut.lower(), *map(str.upper, columns[:4]), *columns[4:])


def text(site: Site) -> str:
    header = _LAYOUT.format("#name", *Complex._fields[1:-1], "urgency ")
    rows = (_LAYOUT.format(*row) for _, row in sorted(_of_site(site).items()))
    return f"{header}#{'-' * (len(header) - 2)}\n{''.join(rows)}{_FOOTER}"


def loaded(site: Site, entries: Iterable[Entry], findings: Findings) -> Site:
    """Define the complexes that differ from those shown. None is removed."""
    settings, shown = site.settings, _of_site(site)
    for entry in entries:
        try:
            if (row := complex_of(entry)) != shown.get(row.name):
                settings = _defined(settings, row, findings.noter(entry.line))
        except RefusedError as error:
            findings.errors.append((entry.line, error))
    return replace(site, settings=settings)


def _of_site(site: Site) -> dict[str, Complex]:
    defaults = site.settings.resources_default
    properties = {each for node in site.nodes.values() for each in node.properties}
    groups = set(site.settings.host_groups)
    rows = {name: Complex(name, name, "BOOL", "==") for name in properties - groups}
    for name in countables(site.settings):
        rows[name] = Complex(name, name, "INT", consumable="YES", default=defaults.get(name, "0"))
    for row in _BUILT_IN:
        if row.requestable == "NO" and row.name in rows:
            continue  # The site's own, of that name, can be asked for.
        default = defaults.get(MEMORY.get(row.name, ""))
        rows[row.name] = row._replace(default=values.shown_size(default)) if default else row
    return rows


def _defined(settings: Settings, row: Complex, note: Note) -> Settings:
    name, default = row.name, None if row.default.upper() in ("0", NONE) else row.default
    if row.requestable == "FORCED":
        note(f"{name} is not forced: a job that does not ask for it can still run where it is")
    if name in MEMORY and row.consumable != "NO":
        if row.consumable != "YES":
            note(f"{name} counts for each slot, not for each {row.consumable.lower()}")
        if default or name in ("h_vmem", "mem_free"):  # The others share mem_free's default.
            default = default and values.size(default)
            settings = put(settings, f"resources_default.{MEMORY[name]}", default)
        return settings
    if name in _SHIPPED or name in MEMORY:
        return settings
    is_property = row.type == "BOOL" and row.consumable == "NO"
    if not (row.is_countable or is_property or name in GPUS):
        note(f"{name} is not kept: a site's own complexes are consumable numbers, or plain BOOLs")
        return settings
    if row.shortcut not in (name, *GPUS * (name in GPUS)):
        note(f"the shortcut {row.shortcut} is not kept; jobs must ask for {name}")
    if not is_property and (row.consumable == "YES") == (name in GPUS):
        note(f"a request for {name} counts once for each {'host' if name in GPUS else 'slot'}")
    if row.is_countable:
        count = settings.resources_available.get(name, "0")
        settings = put(settings, f"resources_available.{name}", count)
        settings = put(settings, f"resources_default.{name}", default)
    return settings
