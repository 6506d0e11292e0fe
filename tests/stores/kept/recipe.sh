#!/bin/bash
# Uses a new site for a little of everything, and crashes it. `stores.keeping` runs this on a
# machine made of namespaces, so every name, path and key in the store is made up for it.
set -euo pipefail
version=$1 kept=$2
export PATH=/mnt/venv/bin:/usr/bin:/bin:/usr/sbin GRIDMILL_HOME=/mnt/site TMPDIR=/mnt/tmp TZ=UTC

since() { printf '%s\n' "$1" "$version" | sort --version-sort --check=quiet; }
as() {
    env --chdir="/mnt/$1" HOME="/mnt/$1" setpriv --reuid="$1" --regid="$1" --init-groups "${@:2}"
}
job() { as "$1" qsub "${@:3}" <<<"$2"; }
await() { timeout 120 bash -c "until $1; do sleep 0.05; done"; }
ended() { await "qstat -f '$1' | grep -q 'job_state = C'"; }
begun() { await "[ -s /mnt/tmp/$1 ]"; }
gated() { echo "echo \$\$ > /mnt/tmp/$1; while [ -e /mnt/tmp/$1 ]; do sleep 0.1; done"; }

mkdir -m 1777 /mnt/tmp
echo 00000000-0000-0000-0000-000000000000 >/mnt/boot_id
mount --bind /mnt/boot_id /proc/sys/kernel/random/boot_id
printf 'root:x:0:0::/root:/bin/bash\n' >/etc/passwd
printf 'root:x:0:\nlab:x:5000:ana\n' >/etc/group
uid=5000
for user in ana ben; do
    uid=$((uid + 1))
    echo "$user:x:$uid:$uid::/mnt/$user:/bin/bash" >>/etc/passwd
    echo "$user:x:$uid:" >>/etc/group
    install --directory --owner $user /mnt/$user
done

trap 'gridmill down --kill' EXIT
listen=()
since 0.2.0 && listen=(--listen head:15001)
gridmill up --slots 8 "${listen[@]}"

# Settings, fair share and reservations
qmgr <<END
set server login_shell = false, keep_completed = 600, operators = ben@head, log_events = 511
set server priority_weight.fsgroup = 100, group_fairshare_target.ana = 40+, fairshare_decay = 0.5
set server user_max_slots.DEFAULT = 64
set node head properties = general, note = "rack 7"
create node away np = 16, properties = vision
create queue vision queue_type = execution, enabled = true, started = true, Priority = 10
set queue vision resources_default.neednodes = vision, resources_max.walltime = 48:00:00
set queue vision acl_groups = lab, acl_group_enable = true, acl_group_sloppy = true
create queue entry queue_type = route, route_destinations = batch, enabled = true
END
setres -s +24:00:00 -d 4:00:00 -n course -g lab away
if since 0.2.0; then
    qconf -au ana staff
    gridmill token >/dev/null
fi

# History
ended "$(job ana 'sleep 1' -N succeeded -A grant-1 -l mem=100mb,walltime=10:00 -v COLOUR=grün)"
ended "$(job ben 'exit 3' -N failed -j oe -m ae -M ben@example.org)"
ended "$(job ben 'kill -9 $$' -N signalled)"
ended "$(job ana 'sleep 60' -N overdue -l walltime=1)"
ended "$(job ana 'exit $((PBS_ARRAYID % 2))' -N swept -t 1-3)"
doomed=$(job ben true -N deleted -h)
job ben true -N orphaned -W "depend=afterok:$doomed"
as ben qdel "$doomed"
as ana python -c 'import gridmill; gridmill.Client().submit("true", hold=True, key="once")'

# What waits
held=$(job ana $'#!/bin/sh\n#PBS -N held\necho "$@"' -h -p 5 -F 'a b' -r n -o out -d /mnt/tmp)
job ana true -N dependent -W "depend=afterok:$held"
job ben true -N deferred -a 209001010000
job ana true -N queued -q vision -l nodes=1:ppn=16
job ben true -N unrouted -q entry
job ana true -N sparse -q vision -t 1-99:7,200%2
if since 0.2.0; then
    job ana true -N pbspro -q vision -l select=2:ncpus=4:mem=1gb -J 1-9:2
    job ben true -N staging -h -W stagein=in@head:/mnt/ben/in
    job ana $'#$ -N sge -cwd -pe smp 2 -l h_rt=600 -P maps -t 1-4 -h\ntrue'
    job ana $'#$ -N paired -cwd -t 1-4 -hold_jid_ad sge\ntrue'
    job ben $'#$ -N erring -cwd\nexit 100'
    await "qselect -N erring -s H | grep -q ."
fi

# What runs
rerun=$(job ana "$(gated rerun)" -N rerun -l walltime=1:00:00)
begun rerun
: >/mnt/tmp/rerun
qrerun "$rerun"
begun rerun
job ben "$(gated late); exit 4" -N late
job ben "$(gated 'task$PBS_ARRAYID')" -N partly -t 1-4%1
begun late
begun task1

if since 0.3.0; then
    suspended=$(job ana "$(gated suspended)" -N suspended -l mem=200mb,cput=1:00:00)
    begun suspended
    await "qstat -f $suspended | grep -q session_id"
    qsig -s suspend "$suspended"

    jdl() {
        echo "$2" >"/mnt/ana/$1.jdl"
        as ana glite-wms-job-submit --nomsg "${@:3}" "$1.jdl"
    }
    in_state() { await "glite-wms-job-status $1 | grep -q 'Status: *$2'"; }
    boxed='Executable = "run.sh"; StdOutput = "out"; OutputSandbox = "out";
        InputSandbox = {"run.sh", "data"};'
    printf '#!/bin/sh\ncat data; [ -z "$1" ] || { %s; }\n' "$(gated '$1')" >/mnt/ana/run.sh
    echo 'some data' >/mnt/ana/data
    in_state "$(jdl done "$boxed")" Done
    cleared=$(jdl cleared "$boxed")
    in_state "$cleared" Done
    as ana glite-wms-job-output --dir /mnt/ana/fetched "$cleared"
    nowhere="$boxed Requirements = other.GlueCEInfoTotalCPUs > 5000;"
    cancelled=$(jdl cancelled "$nowhere")
    as ana glite-wms-job-cancel --noint "$cancelled"
    jdl waiting "$nowhere JobType = \"parametric\"; Parameters = 2; RetryCount = 2;"
    jdl registered "$boxed" --register-only
    here='Requirements = RegExp("batch$", other.GlueCEUniqueID);'
    dag=$(jdl dag "Type = \"dag\"; Dependencies = {{a, b}}; Nodes = [
        a = [Description = [$boxed $here Arguments = \"a\";];]; b = [Description = [$boxed];];];")
    in_state "$dag" Running
    begun a
    python -c 'import gridmill; gridmill.Client().invite_broker("hub")'
    python -c 'import gridmill; gridmill.Client().map_user("hub", "cyd", "ben")'
fi

# A restart empties SQLite's log. The crash leaves in it a job, and its line of accounting.
gridmill down
gridmill up
server=$(python -c 'import gridmill; print(gridmill.Client().status().server.pid)')
job ben true -N last -h
kill -KILL "$server"

# This one's end is known only to its node.
rm /mnt/tmp/late
await "grep -q '\"returncode\":4' /mnt/site/state/nodes/head/journal"
cd /mnt/site
cp --parents -r state/*.db state/*.db-wal state/nodes/head/journal accounting "$kept"
if since 0.2.0; then gridmill backup "$kept/backup"; fi
