# One run of a gridmill job, on an engine's node, as its owner. $1 is its bundle's folder.
# The engine's prelude has set `position` and `host`, and the arrays `hosts` and `slots`.
#
# Whoever creates the run's mark first decides: this script, and it runs; or gridmill, and it never
# does. All that gridmill learns of the run is then added to the mark, which outlasts the engine's
# memory. A trivial job must cost little more than it does bare, so this forks only where it must.

bundle=$1
mark=$bundle/$position.mark
host_file=$bundle/$position.hosts
scratch=${TMPDIR:-/tmp}/gridmill-${bundle: -16}-$position

note() { printf '\0%s=%s\0' "$1" "$2" >&2; }
note_time() { note "$1" "${EPOCHREALTIME:-$(date +%s.%N)}"; }
tell() { printf '%s%s\n' "$notice_prefix" "$1" >&4; } 2>/dev/null

# fail CAUSE ACTION COMMAND...: end the run, with the reason for which COMMAND fails.
fail() {
    local said
    said=$("${@:3}" 2>&1)
    note "$1" "cannot $2: ${said##*: }"
    tell "cannot $2: ${said##*: }"
    rm -rf -- "$scratch"
    note_time ended
    exit 1
}

append() { : >>"$1"; }
peruse() { : <"$1"; }

# open_output DESCRIPTOR PATH DEFAULT_NAME SUFFIX
open_output() {
    local path=$2
    if [[ -d $path || $path == */ ]]; then
        path=${path%/}/$3$4
    elif [[ -f $path || ! -e $path ]]; then
        path+=$4
    fi
    [[ -d ${path%/*}/ ]] || mkdir -p -- "${path%/*}" ||
        fail no_output "write $path" mkdir -p -- "${path%/*}"
    { ((appends)) || : >"$path"; } && eval "exec $1>>\"\$path\"" ||
        fail no_output "write $path" append "$path"
    outputs=("$path" "${outputs[@]}")
    note "output$1" "$path"
    ((appends)) && [[ -s $path ]] && note "start$1" "$(stat -Lc %s -- "$path")"
}

# copy SOURCE TARGET, where SOURCE may be a pattern.
copy() {
    local IFS='' sources=("$1") target=$2
    [[ -e $1 ]] || sources=($1)
    [[ $1 -ef $target || $1 -ef $target/${1##*/} ]] && return
    ((${#sources[@]} == 1)) || target+=/
    [[ -d $1 && ${1##*/} == "${target##*/}" ]] && target=${target%/*}/
    mkdir -p -- "${target%/*}/" && cp -RL --preserve=mode,timestamps -- "${sources[@]}" "$target"
}

stage_in() { copy "$1" "$2" || fail launch_failed "stage in $2" copy "$1" "$2"; }

stage_out() {
    local said
    said=$(copy "$1" "$2" 2>&1) && return
    [[ -e $1 ]] && has_leftovers=1
    note shortfall "cannot stage out $1: ${said##*: }"
    tell "cannot stage out $1: ${said##*: }"
}

# list_slots LINES SLOTS: name each host so many times for so many of its slots.
list_slots() {
    local at left
    for at in "${!hosts[@]}"; do
        for ((left = slots[at] * $1 / $2; left; left--)); do echo "${hosts[at]}"; done
    done >"$host_file"
}

# list_hosts QUEUE
list_hosts() {
    local at
    for at in "${!hosts[@]}"; do
        echo "${hosts[at]} ${slots[at]} $1@${hosts[at]} UNDEFINED"
    done >"$host_file"
}

# Print the job's resident kilobytes and CPU seconds on this node, and then its processes.
census() {
    ps -e --cumulative -o pid= -o ppid= -o rss= -o cputimes= | awk -v wrapper=$$ -v watcher="$watcher" '
        { parent[$1] = $2; size[$1] = $3; time[$1] = $4 }
        END {
            for (pid in parent) {
                for (up = pid; up != watcher && up in parent && parent[up] != wrapper;) up = parent[up]
                if (up != watcher && up in parent) { total += size[pid]; cpu += time[pid]; pids = pids " " pid }
            }
            printf "%.0f %.0f%s\n", total, cpu, pids
        }'
}

signal_job() {
    local found
    read -ra found < <(census)
    kill "-$1" "${found[@]:2}" 2>/dev/null
}

# overrun CAUSE USE LIMIT
overrun() {
    [[ $deadline ]] && return
    deadline=$((seconds + overtime_seconds))
    note "$1" "$2 exceeded limit $3"
    tell "job killed: $2 exceeded limit $3"
    signal_job "$stop_signal"
}

# Until the wrapper closes our input: measure memory, and keep time better than the engine does.
watch() {
    local watcher=$BASHPID seconds=0 next_census=1 peak=0 size cpu deadline=
    trap '' "${signals[@]}"
    trap 'deadline=${deadline:-$((seconds + grace_seconds))}' TERM
    while read -rt 1; (($? > 128)); do
        if ((++seconds >= next_census)); then
            next_census=$((seconds + (seconds < 100 ? 1 + seconds / 10 : 10)))
            read -r size cpu _ < <(census)
            ((size > peak)) && note kilobytes $((peak = size))
            ((cpu_seconds && cpu > cpu_seconds)) && overrun cpu_time "cput $cpu" "$cpu_seconds"
        fi
        ((seconds == warning_seconds)) && signal_job USR1
        ((seconds == walltime_seconds)) && overrun walltime "walltime $((seconds + 1))" "$seconds"
        [[ $deadline ]] && ((seconds >= deadline)) && signal_job KILL
    done
}

# A variable of the job's may have the name of one of ours.
adopt() {
    unset -v "${@%%=*}"
    export "$@"
} 2>/dev/null

become_job() {
    set -- "${command[@]}"
    restrict 2>/dev/null
    adopt "${shared_variables[@]}" "${variables[@]}"
    exec "$@" <&5 >&3 2>&4 3>&- 4>&- 5<&- 6>&-
}

run_job() {
    exec 6> >(watch)
    local watcher=$!
    # Only by its complaint, which goes to the mark, does bash tell a signal from an exit status.
    note begin ""
    (become_job)
    status=$?
    note status $status
    exec 6>&-
    printf '\0times=' >&2
    times >&2
    wait $watcher
}

set -o noclobber
if ! : >"$mark"; then
    [[ -e $mark ]]
    exit
fi
set +o noclobber
exec 2>>"$mark"
# The engine signals the whole job. Unlike ignoring a signal, catching it is not inherited.
signals=(HUP INT QUIT ABRT USR1 USR2 PIPE ALRM XCPU XFSZ VTALRM PROF IO PWR TSTP)
trap : "${signals[@]}"
trap 'note terminated ""' TERM
note hosts "${hosts[*]}"
note slots "${slots[*]}"
note_time started

. "$bundle/$position" || fail launch_failed "read $bundle" peruse "$bundle/$position"
prepare
note pid $$
run_job
conclude
shopt -s dotglob nullglob
left=("$scratch"/*)
if ((status || ${#left[@]})) && [[ ! $has_leftovers ]]; then
    chmod -R u+rwX -- "$scratch" && rm -rf -- "$scratch"
fi
note_time ended
((status || ${#left[@]})) || exec rmdir -- "$scratch"
exit $status
