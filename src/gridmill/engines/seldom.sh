# For `wrapper.sh`, in a run that fails, stages files, has several slots or lasts a second.

seldom() { "$@"; }
note() { printf '\0%s=%s\0' "$1" "$2" >&2; }
tell() { printf '%s%s\n' "$notice_prefix" "$1" >&4; } 2>/dev/null

# fail CAUSE ACTION COMMAND...: end the run, with the reason for which COMMAND fails.
fail() {
    local said
    said=$("${@:3}" 2>&1)
    note "$1" "cannot $2: ${said##*: }"
    tell "cannot $2: ${said##*: }"
    [[ $scratch ]] && rm -rf -- "$scratch"
    note ended "${EPOCHREALTIME:-$(date +%s.%N)}"
    exit 1
}

append() { : >>"$1"; }
peruse() { : <"$1"; }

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

# From the run's first second until the wrapper closes our input: measure memory, and keep time
# better than the engine does.
watch() {
    local watcher=$BASHPID next_census=1 peak=0 size cpu
    while :; do
        if ((++seconds >= next_census)); then
            next_census=$((seconds + (seconds < 100 ? 1 + seconds / 10 : 10)))
            read -r size cpu _ < <(census)
            ((size > peak)) && note kilobytes $((peak = size))
            ((cpu_seconds && cpu > cpu_seconds)) && overrun cpu_time "cput $cpu" "$cpu_seconds"
        fi
        ((seconds == warning_seconds)) && signal_job USR1
        ((seconds == walltime_seconds)) && overrun walltime "walltime $((seconds + 1))" "$seconds"
        [[ $deadline ]] && ((seconds >= deadline)) && signal_job KILL
        read -rt 1
        (($? > 128)) || return
    done
}
