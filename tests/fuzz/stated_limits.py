"""Every limit on input: what the manual says of it, and how a user comes to meet it."""

from collections.abc import Callable
from enum import IntEnum
from typing import NamedTuple

from fuzz import trials
from fuzz.trials import TRUE, command, directed, held, in_grid_engine, matched, parts, registered

from grid.support import BASE, entry
from gridmill.broker import limits as broker
from gridmill.grid import limits as grid
from gridmill.model import limits as model
from gridmill.model.limits import KIB, MIB
from harness.cluster import task

MODULES = {"model": model, "grid": grid, "broker": broker}
UNITS = {"KIB", "MIB"}


class Heavy(IntEnum):
    """What is left to the long campaign."""

    NOTHING = 0
    BELOW = 1
    BOTH = 2


class Limit(NamedTuple):
    name: str
    """`module.CONSTANT`, with a word after it if it has several rows; or any words, with `own`."""
    stated: str | None = None
    """The manual's words, with `{}` for the amount. Alternatives are parted by newlines."""
    trial: Callable | None = None
    """It is given an installation and the amount, and then whatever `given` has made."""
    given: Callable | None = None
    own: int = 0
    """The amount, of a limit that one module keeps to itself."""
    margin: int = 0
    """For what the product adds to the amount that is asked for."""
    named: str = ""
    """What the refusal says, if not the amount."""
    heavy: Heavy = Heavy.NOTHING
    cpu_s: float = 5
    megabytes: int = 150

    @property
    def amount(self):
        module, _, constant = self.name.split()[0].partition(".")
        return self.own or getattr(MODULES[module], constant)


def array_of(site, tasks):
    return held(site, "-t", f"1-{tasks}")


BATCH = [
    Limit(
        "model.SCRIPT_BYTES",
        "| Script | {},",
        lambda site, n: trials.prints(site, "whole", "echo whole\n".rjust(n, "\n")),
    ),
    Limit(
        "model.DIRECTIVE_BYTES",
        "{} of directives",
        lambda site, n: directed(site, ["-l walltime=1".ljust(95)] * -(-n // 100)),
        margin=100,
    ),
    Limit(
        "model.DIRECTIVE_BYTES options",
        "A file of options can have {},",
        lambda site, n: trials.options_file(site, "-N a\n".ljust(n, "\n")),
    ),
    Limit(
        "lines of options",
        "options on {} lines",
        lambda site, n: trials.options_file(site, "-N a\n" * n),
        own=2000,
    ),
    Limit("model.ENVIRONMENT_BYTES", "| Environment | {},", trials.environment, margin=4 * KIB),
    Limit("model.VARIABLE_BYTES", "{} bytes for one variable", trials.variable),
    Limit(
        "model.ARGUMENT_BYTES",
        "`-F` arguments | {}",
        lambda site, n: trials.prints(site, n, "echo ${#1}", "-F", "x" * n),
    ),
    Limit(
        "model.TEXT_CHARACTERS name",
        "Name, account, key | {}",
        lambda site, n: held(site, "-N", "é" * n, "-o", "/dev/null", "-j", "oe"),
    ),
    Limit("model.TEXT_CHARACTERS account", None, lambda site, n: held(site, "-A", "é" * n)),
    Limit(
        "model.TEXT_CHARACTERS key",
        None,
        lambda site, n: site.client.submit("true", hold=True, key="é" * n),
    ),
    Limit("model.TEXT_CHARACTERS search", None, lambda site, n: site.client.search("é" * n)),
    Limit(
        "model.PATH_BYTES", "| A path | {}", lambda site, n: held(site, "-o", "/x".ljust(n, "/"))
    ),
    Limit(
        "model.RESOURCE_CHARACTERS",
        "resource's value | {}",
        lambda site, n: held(site, "-l", "select=1" + ":ncpus=1" * -(-n // 8)),
        margin=8,
    ),
    Limit(
        "model.NODE_PARTS",
        "MPI processes | {};",
        lambda site, n: held(site, "-l", "select=" + "+".join("1" * n)),
    ),
    Limit(
        "model.CHUNK_SIZES",
        "request can have {} sizes\nMPI processes | 2,048; {};",
        lambda site, n: held(site, "-l", "select=" + "+".join(f"ncpus={k + 1}" for k in range(n))),
    ),
    Limit(
        "model.MPI_PROCESSES",
        "MPI processes | 2,048; 16; {}",
        lambda site, n: trials.prints(site, n, "wc -l <$PBS_NODEFILE", f"-lselect=1:mpiprocs={n}"),
    ),
    Limit("model.ARRAY_TASKS", "| Array | {} tasks", array_of),
    Limit("model.ARRAY_TASKS sge", None, lambda site, n: in_grid_engine(site, "-t", f"1-{n}")),
    Limit("model.ARRAY_INDEX", "indices up to {}", lambda site, n: held(site, "-t", n)),
    Limit("model.ARRAY_INDEX sge", None, lambda site, n: in_grid_engine(site, "-t", n)),
    Limit(
        "model.TASKS_ALTERED_AT_ONCE",
        "`qalter` | {} tasks",
        lambda site, n, array: command(site, "qhold", "-h", "o", "-t", f"1-{n}", array),
        array_of,
        heavy=Heavy.BELOW,
        cpu_s=20,
    ),
    Limit(
        "model.TASKS_ALTERED_AT_ONCE paired",
        "for up to {} tasks",
        lambda site, n, array: in_grid_engine(site, "-t", f"1-{n}", "-hold_jid_ad", array),
        lambda site, n: in_grid_engine(site, "-t", f"1-{n}"),
        heavy=Heavy.BELOW,
    ),
    Limit(
        "subjobs in a range",
        "a range of up to {} subjobs",
        lambda site, n, array: command(
            site, "qstat", task(array, f"1-{n}"), env={"GRIDMILL_DIALECT": "pbspro"}
        ),
        array_of,
        own=10_000,
        heavy=Heavy.BELOW,
    ),
    Limit(
        "model.DEPENDENCIES",
        "Dependencies of one job | {};",
        lambda site, n, array: directed(
            site, [f"-W depend=afterok:{':'.join(f'{array}[{k + 1}]' for k in range(n))}"]
        ),
        lambda site, n: array_of(site, n).partition("[")[0],
        heavy=Heavy.BELOW,
    ),
    Limit(
        "model.DEPENDENCIES_PER_REQUEST",
        "that one request names | {} |",
        lambda site, n, array: site.client.submit_many(
            ["true"] * -(-n // 100),
            depend=f"afterok:{':'.join(f'{array}[{k + 1}]' for k in range(100))}",
        ),
        lambda site, _: array_of(site, 100).partition("[")[0],
        heavy=Heavy.BELOW,
        cpu_s=30,
        megabytes=400,
    ),
    Limit(
        "model.GANG_JOBS",
        "a `synccount` of {}",
        lambda site, n: held(site, "-W", f"depend=synccount:{n}"),
    ),
    Limit(
        "model.STAGED_FILES",
        "{} paths each\npart up to {} of them",
        lambda site, n: held(site, "-W", "stagein=" + ",".join(["a@localhost:b"] * n)),
    ),
    Limit(
        "model.STAGED_ENTRIES",
        "can hold {} files and folders",
        trials.staged_entries,
        lambda site, n: trials.folder_of(site, [0] * (n - 1)),
        heavy=Heavy.BOTH,
        cpu_s=20,
    ),
    Limit(
        "queues in -q",
        "{} queues in `-q`",
        lambda site, n: in_grid_engine(site, "-q", ",".join(["batch"] * n)),
        own=64,
    ),
    Limit(
        "patterns in a command",
        "{} patterns in a command",
        lambda site, n: in_grid_engine(site, "-hold_jid", ",".join(f"a{k}*" for k in range(n))),
        own=100,
    ),
    Limit("resources in -l", "{} resources in `-l`", trials.requested_properties, own=256),
    Limit(
        "conditions of qselect",
        "`qselect` | {} conditions",
        lambda site, n: command(site, "qselect", *["-p", ".ge.0"] * n),
        own=100,
    ),
]

SITE = [
    Limit("a queue's name", "A queue's name | {} characters", trials.queue_name, own=64),
    Limit("keys for qconf", "One object of `qconf` | {} keys", trials.qconf_keys, own=256),
    Limit(
        "model.JOBS_PER_REQUEST",
        "One request | 64 MiB, and {} jobs",
        lambda site, n: site.client.submit_many(["true"] * n, hold=True),
        heavy=Heavy.BELOW,
        cpu_s=30,
        megabytes=400,
    ),
    Limit(
        "model.JOBS_PER_REQUEST ids",
        "One request | 64 MiB, and {} jobs",
        lambda site, n, job: site.client.cancel([job] * n),
        lambda site, _: held(site),
    ),
    Limit(
        "model.JOBS_PER_PAGE",
        "A page of up to {} listed jobs",
        lambda site, n: site.client.search(limit=n),
    ),
    Limit(
        "model.REQUEST_BYTES",
        "One request | {}, and",
        lambda site, n: site.client.submit_many(
            [f"#{k}".ljust(size, "x") for k, size in enumerate(parts(n, MIB))], hold=True
        ),
        margin=MIB,
        heavy=Heavy.BELOW,
        megabytes=900,
    ),
    Limit(
        "model.REQUEST_BYTES_PER_USER",
        "holding {} of requests",
        lambda site, n: trials.beside_open_requests(site, parts(n - 1, 64 * MIB), "-Q"),
        margin=KIB,
    ),
    Limit(
        "model.CONNECTIONS_PER_USER",
        "at once | {} connections",
        lambda site, n: trials.beside_open_requests(site, [1] * (n - 1), "-Q"),
    ),
    Limit(
        "model.NODE_SLOTS",
        "One node | {} slots",
        lambda site, n: trials.node_with(site, f"np={n}"),
    ),
    Limit("model.NODE_GPUS", "slots and {} GPUs", lambda s, n: trials.node_with(s, f"gpus={n}")),
    Limit(
        "nodes in a file",
        "A nodes file | {} nodes",
        trials.nodes_file,
        own=20_000,
        heavy=Heavy.BOTH,
        cpu_s=20,
    ),
    Limit("model.EXEMPT_PROGRAMS", "Up to {} can be listed", trials.exempt_programs),
    Limit(
        "model.TOKEN_SECONDS",
        "token's lifetime | {}",
        lambda site, n: site.client.token(n),
        named="30 days",
    ),
    Limit(
        "the folder's path", "can have up to {} bytes", trials.home_path, own=480, heavy=Heavy.BELOW
    ),
    Limit(
        "a request of the page",
        "`gridmill web` | {}",
        trials.web_request,
        own=2 * MIB,
        heavy=Heavy.BOTH,
    ),
]

MATCHING = [
    Limit(
        "grid.JDL_CHARACTERS",
        "matched may have {} characters\nor {} in a node's own file",
        lambda site, n: matched(site, trials.padded("Rank = 1;", n)),
    ),
    Limit(
        "grid.NESTING",
        "{} levels of nesting",
        lambda site, n: matched(site, f"Rank = {'(' * (n - 1)}1{')' * (n - 1)}"),
    ),
    Limit(
        "grid.EVALUATION_DEPTH",
        "terms, and {} levels",
        lambda site, n: matched(
            site, f"Rank = a1; a{n} = 1;" + "".join(f"a{k} = a{k + 1};" for k in range(1, n))
        ),
        margin=1,
    ),
    Limit(
        "grid.EVALUATION_STEPS",
        "may have {} terms",
        lambda site, n: matched(site, "Rank = " + "+".join("1" * (n - 1))),
    ),
    Limit(
        "grid.TARGET_NESTING",
        "`target` may be {} lists deep",
        lambda site, n: matched(
            site, f"Requirements = anyMatch({{{'{' * n}1{'}' * n}}}, isList(target))"
        ),
    ),
    Limit(
        "grid.STRING_CHARACTERS",
        "computed string over {} characters",
        lambda site, n: matched(
            site, f'a = "{"x" * (n // 2)}"; Rank = size(strcat(a, a, "{"x" * (n % 2)}"))'
        ),
        named="it is error",
    ),
    Limit(
        "grid.LDIF_CHARACTERS",
        "A source may have {} of text",
        trials.ldif_source,
        heavy=Heavy.BOTH,
        cpu_s=60,
    ),
    Limit("grid.LDIF_ENTRY_CHARACTERS", "and an entry {};", trials.ldif_entry, heavy=Heavy.BELOW),
    Limit(
        "grid.ATTRIBUTE_NAMES",
        "{} attribute names may be unknown",
        lambda site, n: trials.loaded(
            entry(f"GlueSEUniqueID=se,{BASE}", **{f"GlueSELocalName{k}": 1 for k in range(n)})
        ),
        heavy=Heavy.BELOW,
    ),
    Limit("grid.WARNINGS", "first {} warnings", trials.warnings),
]

BROKER = [
    Limit(
        "model.JOBS_PER_REQUEST jdl",
        "One request | {} jobs",
        lambda site, n: registered(site, f'{TRUE} JobType = "parametric"; Parameters = {n}'),
        heavy=Heavy.BELOW,
        cpu_s=90,
        megabytes=600,
    ),
    Limit(
        "model.REQUEST_BYTES jdl",
        "{} once expanded",
        trials.sweep,
        margin=2 * MIB,
        heavy=Heavy.BELOW,
        cpu_s=15,
        megabytes=1200,
    ),
    Limit(
        "model.REQUEST_BYTES ids",
        None,
        trials.file_of_ids,
        heavy=Heavy.BOTH,
        megabytes=400,
    ),
    Limit(
        "broker.COMPOUND_CHARACTERS",
        "A JDL | {} characters",
        lambda site, n: registered(site, trials.padded(TRUE, n)),
        heavy=Heavy.BELOW,
        cpu_s=30,
        megabytes=600,
    ),
    Limit(
        "broker.DEMAND_CHARACTERS",
        "{} for all that matching reads",
        lambda site, n: registered(site, TRUE + 'Rank = size("'.ljust(n - 2, "x") + '")'),
    ),
    Limit(
        "broker.TAG_CHARACTERS",
        "`UserTags` | {} characters",
        lambda site, n: registered(site, f'{TRUE} UserTags = [a = "{"x" * (n - 2)}"]'),
    ),
    Limit(
        "broker.DEPENDENCIES",
        "{} dependencies in a DAG",
        trials.dag,
        heavy=Heavy.BOTH,
        cpu_s=30,
        megabytes=400,
    ),
    Limit(
        "broker.RETRIES",
        "By default 0, at most {}.",
        lambda site, n: registered(site, f"{TRUE} RetryCount = {n}"),
    ),
    Limit(
        "model.WORK_BYTES",
        "arguments and variables | {}",
        lambda site, n: trials.jdl.outputs(
            site, site.client.grid.submit(trials.jdl.shell("true " + "x" * max(n - 4, 0)))
        ),
        margin=200,
    ),
    Limit(
        "model.SANDBOX_FILES in",
        "MiB in {} files",
        trials.input_sandbox,
        lambda site, n: trials.folder_of(site, range(n)),
        heavy=Heavy.BELOW,
    ),
    Limit(
        "model.SANDBOX_FILES out",
        None,
        lambda site, n: trials.output_sandbox(site, n, 1),
        heavy=Heavy.BELOW,
    ),
    Limit(
        "model.SANDBOX_BYTES in",
        "{} in 1,000 files",
        trials.input_sandbox,
        lambda site, n: trials.folder_of(site, [n]),
        heavy=Heavy.BELOW,
        cpu_s=20,
    ),
    Limit(
        "model.SANDBOX_BYTES out",
        None,
        lambda site, n: trials.output_sandbox(site, 1, n),
        heavy=Heavy.BELOW,
        cpu_s=20,
    ),
    Limit(
        "broker.INPUT_BYTES_PER_USER",
        "user's input files | {}.",
        trials.users_inputs,
        margin=100 * MIB,  # A smaller trial comes first, and its last file stays.
        heavy=Heavy.BOTH,
        megabytes=400,
    ),
    Limit(
        "model.INPUT_BYTES_PER_BROKER",
        "at most {} of one broker's inputs",
        trials.brokers_inputs,
        margin=KIB,
    ),
]

# These have no trial, so only the manual's number is checked.
UNTRIED = [
    # Spans of time, and a rate.
    Limit("broker.WAIT_SECONDS", "By default, {} after it began to wait"),
    Limit("broker.REGISTERED_SECONDS", "or {} after `--register-only`"),
    Limit("broker.KEPT_JOB_SECONDS", "Kept for {} after"),
    Limit("broker.KEPT_INPUT_SECONDS", "last named {} ago"),
    Limit("grid.LDAP_SILENCE_SECONDS", "silent for {}, or that cuts"),
    Limit("grid.CHARACTERS_PER_STEP", "for each {} characters"),
    # No input has this size: it is RE2's own measure, MUNGE's credential, and the broker's batch.
    Limit("grid.PATTERN_MEMORY_BYTES", "compile to {}"),
    Limit("model.CREDENTIAL_BYTES"),
    Limit("model.ATTEMPTS_PER_REQUEST"),
    # Each of so many is a process, which takes more memory than a test may.
    Limit("model.TASK_LINES", "can have {} launchers"),
]

LIMITS = [*BATCH, *SITE, *MATCHING, *BROKER, *UNTRIED]
