"""What an administrator sets for the server, and what its queues and nodes have of that too.

These structs are stored by field name, and the fields are named as in `qmgr`. Their
dictionaries are never changed in place.
"""

from msgspec import Struct

DIALECTS = ("torque", "pbspro", "sge")
UNNAMED = "DEFAULT"
"""In `Terms`, all the users, groups or accounts that have no entry of their own."""


class Configurable(Struct, frozen=True, omit_defaults=True, kw_only=True):
    explicit: frozenset[str] = frozenset()
    """The attributes that were set, which are printed even if they have their default value."""
    inert: dict[str, tuple[str, ...]] = {}
    """Attributes from old configurations that are kept but have no effect."""


class Guarded(Configurable, frozen=True, kw_only=True):
    """What can be opened or closed to the members of the site's `access_lists`."""

    user_lists: tuple[str, ...] = ()
    """If there are any, it is open only to their members."""
    xuser_lists: tuple[str, ...] = ()
    """It is closed to their members, whatever else they are in."""


class Rules(Guarded, frozen=True, kw_only=True):
    """What both the server and each queue can lay down. A running limit of 0 is no limit."""

    acl_user_enable: bool = False
    acl_users: tuple[str, ...] = ()
    resources_default: dict[str, str] = {}
    resources_max: dict[str, str] = {}
    max_running: int = 0
    max_user_run: int = 0
    max_group_run: int = 0
    max_user_queuable: int | None = None
    software_tags: tuple[str, ...] = ()
    prolog: str = ""
    epilog: str = ""
    """Programs that run around each job, as its owner. A queue's take the place of the server's."""


class Terms(Struct, frozen=True, omit_defaults=True):
    """How users, groups or accounts are treated: by name, or as `UNNAMED`."""

    priority: dict[str, str] = {}
    fairshare_target: dict[str, str] = {}
    """A percentage. With `+` after it, it only raises priority; with `-`, only lowers it."""
    max_jobs: dict[str, str] = {}
    max_slots: dict[str, str] = {}
    """`hard` or `soft,hard`. Past the soft limit, jobs go after everyone else's."""


def soft_and_hard(limit: str) -> tuple[int, int]:
    """Read a limit of `Terms`. 0 is none."""
    return int(limit.partition(",")[0] or 0), int(limit.rpartition(",")[2] or 0)


class SiteDetails(Struct, frozen=True, omit_defaults=True):
    """What the grid is told about the site itself."""

    name: str = ""
    description: str = ""
    location: str = ""
    latitude: str = ""
    longitude: str = ""
    web: str = ""
    email: str = ""


class Settings(Rules, frozen=True, kw_only=True):
    scheduling: bool = True
    default_queue: str = ""
    dialect: str = "torque"
    """Of the commands whose options and scripts would suit any."""
    managers: tuple[str, ...] = ()
    operators: tuple[str, ...] = ()
    query_other_jobs: bool = True
    acl_host_enable: bool = False
    acl_hosts: tuple[str, ...] = ()
    """With `acl_host_enable`, the other hosts whose users may use the server at all."""
    acl_roots: tuple[str, ...] = ()
    """The other hosts' roots that may submit."""
    submit_hosts: tuple[str, ...] = ()
    allow_node_submit: bool | None = None
    """Whether nodes that are not `submit_hosts` may submit. None: if they use MUNGE."""
    node_check_rate: int = 10
    """Seconds of silence after which a host is marked down."""
    node_lost_time: int = 0
    """Seconds after which a node that is down is given up. 0: only when an operator says so."""
    node_check_script: str = ""
    node_check_interval: int = 300
    prologue_folder: str = ""
    """Where each node has the site's prologues and epilogues, under Torque's names."""
    prologalarm: int = 300
    """Seconds for which each of those may run."""
    acl_group_sloppy: bool = False
    acl_logic_or: bool = False
    resources_available: dict[str, str] = {}
    """How many the site has of each resource that it defines, such as a licence."""
    max_job_array_size: int | None = None
    max_slot_limit: int = 0
    next_job_number: int = 0
    keep_completed: int = 300
    """Seconds for which a finished job stays in listings."""
    job_history_duration: int = 0
    """Seconds for which a finished job is stored. 0: for ever."""
    kill_delay: int = 2
    """Seconds from SIGTERM to SIGKILL."""
    login_shell: bool = True
    submit_filter: str = ""
    sendmail_path: str = "/usr/sbin/sendmail"
    mail_from: str = "adm"
    mail_domain: str = ""
    backfill: bool = True
    priority_weight: dict[str, str] = {}
    fairshare_interval: int = 12 * 3600
    fairshare_depth: int = 8
    fairshare_decay: float = 0.7
    fairshare_relative: bool = False
    users: Terms = Terms()
    groups: Terms = Terms()
    accounts: Terms = Terms()
    details: SiteDetails = SiteDetails()
    ce_prefix: str = ""
    """What precedes a queue's name in its CE id."""
    grid_sources: tuple[str, ...] = ()
    """LDIF files and LDAP servers, whose CEs the broker knows of but never submits to."""
    vo_groups: dict[str, str] = {}
    """For each VO, the Unix groups of its members, with commas between them."""
    access_lists: dict[str, str] = {}
    """For each name, users and `@groups` with commas between them, or `NONE`."""
    host_groups: tuple[str, ...] = ()
    """A host group is the nodes that have a property. These exist even while no node has them."""
    configuration: dict[str, str] = {}
    """See `model.configuration`."""
