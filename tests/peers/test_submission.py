"""The same `qsub` and `qalter` commands on real Grid Engine and on gridmill.

Each case is a shell script, run in an empty folder. What it prints and the files that it leaves
must be the same, but for the names of that folder, the host and the user, and for job numbers.
"""

import difflib
import getpass
import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import gridengine
from harness.cluster import Cluster

_PRELUDE = """
exec 2>&1 </dev/null
umask 022
echo true > true.sh
run() {
    qsub -cwd -sync y "$@" >printed 2>said; echo "status $?"
    { cat printed; echo stderr:; cat said; } | grep -vE 'already been set|#! line has no effect'
    rm printed said
}
try() { "$@"; echo "status $?"; }
fails() { "$@" 2>/dev/null; echo "status $?"; }
"""
_ENVIRONMENT = """cat > env.sh <<'E'
env | grep -E '^(ARC|ENVIRONMENT|HOSTNAME|JOB_NAME|LOGNAME|PE|QUEUE|RESTARTED|SHELL|USER)=' | sort
env | grep -E '^(NHOSTS|NQUEUES|NSLOTS|REQ|SGE_(A|CELL|CWD|O_HOST|O_WORKDIR|STD|TASK))' | sort
env | cut -d= -f1 | grep -E '^(JOB_|PE|SGE_|TMP)' | grep -vE '_PORT|_LOGNAME|_RSH_' | sort
cat ${PE_HOSTFILE:-/dev/null}; cmp $JOB_SCRIPT env.sh; test $TMP = $TMPDIR -a -d $TMP; echo $?
umask
E
"""
CASES = {
    "environment": _ENVIRONMENT + "run -N plain env.sh",
    "parallel environment": _ENVIRONMENT + "run -pe smp 2 -A lab -j y -i true.sh env.sh",
    "array environment": _ENVIRONMENT + "run -t 2-5:2 -tc 1 -S /bin/bash env.sh",
    "directives anywhere": r"""
        printf '#$ -N early\necho "$1|$2"\n#$-N late#comment\n #$ -N no\n#$\n#$ -j y\nexit 3\n' > s
        run s 'a b' -c""",
    "first line": r"""printf '#!/bin/cat\necho shell\n' > s; run s""",
    "standard input": "echo 'echo read' | run",
    "input file": "echo fed > in; run -i in -b y cat",
    "defaults": r"""
        echo '-N file -j y -v A=file,B=file' > .sge_request
        printf '#$ -v B=script\necho $A $B\n' > s
        run s""",
    "clear": "run -N gone -j y -clear -cwd -sync y true.sh",
    "variables": """export A=1 B=2; run -v A,C=3 -v D=4 -N v -b y 'echo $A.$B.$C.$D'
        run -V -N whole -b y 'echo $A.$B'""",
    "command": "run -b y /bin/echo '$JOB_NAME $JOB_SCRIPT;' exit 4",
    "no shell": "run -b y -shell n /bin/echo '$JOB_NAME;' 'a  b'",
    "appending": "echo old > out; run -t 1-2 -tc 1 -o out -j y -N a -b y 'echo $SGE_TASK_ID'",
    "output names": """mkdir logs; run -t 3 -o '$JOB_NAME_$TASK_ID.$USER' -e logs true.sh
        run -o '$JOB_ID.$TASK_ID' -e /dev/null true.sh""",
    "start folder": "mkdir sub; run -wd $PWD/sub -o out -b y pwd",
    "failing tasks": "run -t 1-3 -tc 1 -N f -b y 'exit $((SGE_TASK_ID - 1))'",
    "signal": "run -N k -b y 'kill -9 $$'",
    "h_rt": "run -l h_rt=3 -e /dev/null -b y sleep 600",
    "status 99": """echo 'echo $RESTARTED; [ $RESTARTED = 1 ] || exit 99' > s; run s""",
    "tasks": r"""cat > s <<'E'
        try() { "$@"; echo "status $?"; }
        task() {  # The real one may free a task's slot some time after its qrsh has ended.
            while qrsh -inherit "$@" <${input:-/dev/null} 2>said; status=$?
                grep -q "didn't accept task" said; do sleep 0.1; done
            cat said >&2; echo "status $status"; }
        export A=1; mkdir sub; cd sub
        task $HOSTNAME 'echo "a  b" [$A] $NSLOTS $PE; pwd; echo no >&2; exit 3' 2>err
        task -V -cwd $HOSTNAME 'echo $A; pwd'
        task -v B=2 $HOSTNAME echo '$B'
        task -noshell $HOSTNAME echo '$A'
        task $HOSTNAME 'kill -9 $$'
        echo fed > fed; input=fed; task $HOSTNAME cat
        try qrsh -inherit $HOSTNAME
        try qrsh -inherit nohost true 2>/dev/null
        try qrsh -inherit $HOSTNAME qrsh -inherit $HOSTNAME true 2>/dev/null
E
        qsub -cwd -sync y -j y -pe smp 2 s >/dev/null 2>&1; try qrsh -inherit localhost true""",
    "qrsh": """try qrsh -now n -cwd 'echo $JOB_NAME $ENVIRONMENT; tty; pwd; exit 4'
        echo fed | try qrsh -now n -cwd cat; try qrsh -now n -cwd 'kill -9 $$'
        fails qrsh -t 1-2 true; fails qrsh -pe smp 999 true""",
    "hold_jid": """qsub -cwd -N first -o log -j y -b y 'echo first; exit 1'
        run -hold_jid 'fir*,999999' -o log -j y -b y echo second""",
    "hold_jid_ad": """qsub -cwd -terse -t 1-2 -N ad -o '$TASK_ID' -j y -b y echo first
        run -t 1-2 -hold_jid_ad ad -o '$TASK_ID' -j y -b y echo second""",
    "replies": """for options in '' -terse '-t 1-6:2' '-t 5-1 -terse' '-t 3'; do
            try qsub -h $options true.sh; done
        try qsub -cwd -w v true.sh""",
    "refusals": """for options in '-N 1a' '-q nope' '-l nope=1' '-pe nope 2' '-t 0-3' '-tc 2' \\
            '-hold_jid_ad x' '-q batch@nohost'; do try qsub $options true.sh; done; try qsub""",
    "exit statuses": """for options in -foo '-N a/b' '-j x' '-m x' '-p -2000' '-a 1' \\
            '-l h_rt=1:00' '-l h_vmem=2GB' '-w v -pe smp 999'
        do fails qsub $options true.sh; done
        fails qsub missing.sh; fails qsub -b y; fails qsub -N""",
    "qalter": """job=$(qsub -terse -h true.sh)
        for options in '-N z' '-l h_rt=5' '-p -3' '-o f' '-j y' '-q batch' '-pe smp 2' '-r y' \\
            '-A x' '-v A=1' -cwd -notify '-S /bin/sh' '-i f'; do try qalter $options $job; done
        try qalter -N z 999999""",
}
_REAL_TRIES = 4
_FILE_NUMBER = re.compile(r"(?<=\.[oe])\d+")
_JOB_NUMBER = re.compile(r"(?:(?<=[Jj]ob )|(?<=array )|(?<=\.[oe])|^)\d+", re.MULTILINE)


def _result(printed, folder, host, user):
    def neutral(text):
        text = text.replace(str(folder), "FOLDER")
        return re.sub(rf"\b{user}\b", "USER", re.sub(rf"\b{re.escape(host)}\b", "HOST", text))

    def numberless(text):
        return _JOB_NUMBER.sub("N", neutral(text))

    files = [
        f"{numberless(str(path.relative_to(folder)))}:\n"
        + _FILE_NUMBER.sub("N", neutral(path.read_text()))
        for path in folder.rglob("*")
        if path.is_file()
    ]
    return "".join([numberless(printed), *sorted(files)]).splitlines(keepends=True)


@pytest.fixture(scope="module")
def results(real_grid_engine):
    """All the cases run at once, since the real scheduler takes a second over each job."""
    cluster = Cluster().up(slots=8)
    cluster.ok("qconf", "-mattr", "queue", "shell", "/bin/sh", "batch")  # As the real one has.

    def real(label, script):
        folder = real_grid_engine.folder(f"submission-{label}")
        printed = real_grid_engine.run("bash", "-c", _PRELUDE + script, cwd=folder).stdout
        return _result(printed, folder, gridengine.HOST, gridengine.USER)

    def ours(position, script):
        (folder := cluster.work / str(position)).mkdir()
        env = {"GRIDMILL_DIALECT": "sge", "PATH": f"{cluster.commands}:/usr/bin:/bin"}
        printed = cluster.run("/bin/bash", "-c", _PRELUDE + script, cwd=folder, env=env).stdout
        return _result(printed, folder, cluster.name, getpass.getuser())

    def both(position, script):
        """The real qrsh has races, so that side may be asked again. Ours has one try."""
        own = ours(position, script)
        for attempt in range(_REAL_TRIES):
            if (theirs := real(f"{position}-{attempt}", script)) == own:
                break
        return theirs, own

    try:
        with ThreadPoolExecutor(12) as pool:
            return dict(zip(CASES, pool.map(both, range(len(CASES)), CASES.values()), strict=True))
    finally:
        cluster.close()


def test_jobs_and_replies_are_the_same_as_on_grid_engine(results):
    """One test, so that the cases are run once however many processes share the suite."""
    differences = [
        line
        for name, (real, ours) in results.items()
        for line in difflib.unified_diff(real, ours, f"{name}: real", "gridmill", n=1)
    ]
    assert not differences, "".join(differences)
