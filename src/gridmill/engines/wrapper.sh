# One run of a gridmill job, on an engine's node, as its owner. $1 is its bundle's folder.
# The engine's prelude has set `position` and `host`, and the arrays `hosts` and `slots`.
#
# Whoever creates the run's mark first decides: this script, and it runs; or gridmill, and it never
# does. All that gridmill learns of the run is then added to the mark, as `NUL name=value NUL`, and
# outlasts the engine's memory. A trivial job must cost little more than it does bare, so this forks
# only where it must, and leaves in `seldom.sh` what such a job would parse in vain.

bundle=$1
mark=$bundle/$position.mark
host_file=$bundle/$position.hosts

set -o noclobber
if ! : >"$mark"; then
    [[ -e $mark ]]
    exit
fi
set +o noclobber
exec >>"$mark" 2>&1
# The engine signals the whole job. Unlike ignoring a signal, catching it is not inherited.
signals='HUP INT QUIT ABRT USR1 USR2 PIPE ALRM XCPU XFSZ VTALRM PROF IO PWR TSTP'
trap : $signals
trap 'printf "\0terminated=\0"' TERM
printf '\0%s=%s\0' hosts "${hosts[*]}" slots "${slots[*]}" started "${EPOCHREALTIME:-$(date +%s.%N)}"

# seldom COMMAND...: run one of the functions in that file.
seldom() {
    . "$bundle/seldom" || exit
    "$@"
}

# open_output DESCRIPTOR PATH DEFAULT_NAME SUFFIX
open_output() {
    local path=$2
    if [[ -d $path || $path == */ ]]; then
        path=${path%/}/$3$4
    elif [[ -f $path || ! -e $path ]]; then
        path+=$4
    fi
    [[ -d ${path%/*}/ ]] || mkdir -p -- "${path%/*}" ||
        seldom fail no_output "write $path" mkdir -p -- "${path%/*}"
    { ((appends)) || : >"$path"; } && eval "exec $1>>\"\$path\"" ||
        seldom fail no_output "write $path" append "$path"
    outputs=("$path" "${outputs[@]}")
    printf '\0%s=%s\0' "output$1" "$path"
    ((appends)) && [[ -s $path ]] && seldom note "start$1" "$(stat -Lc %s -- "$path")"
}

# Others can see the ticket, and so could take a name that was made from it.
scratch=$(exec mktemp -dt gridmill-XXXXXXXXXX) ||
    seldom fail launch_failed "create a folder in ${TMPDIR:-/tmp}" mktemp -dt gridmill-XXXXXXXXXX
# This prepares the run, and defines `become_job` and `conclude`.
. "$bundle/$position" || seldom fail launch_failed "read $bundle" peruse "$bundle/$position"

exec 6> >(
    trap '' $signals
    trap 'deadline=${deadline:-$((seconds + grace_seconds))}' TERM
    read -rt 1
    (($? > 128)) && seldom watch
)
watcher=$!
# Only by its complaint, which goes to the mark, does bash tell a signal from an exit status.
printf '\0pid=%s\0\0begin=\0' $$
(become_job)
status=$?
printf '\0status=%s\0\0times=' $status
times
exec 6>&-
wait $watcher
conclude
shopt -s dotglob nullglob
left=("$scratch"/*)
if ((status || ${#left[@]})) && [[ ! $has_leftovers ]]; then
    chmod -R u+rwX -- "$scratch" && rm -rf -- "$scratch"
fi
printf '\0ended=%s\0' "${EPOCHREALTIME:-$(date +%s.%N)}"
((status || ${#left[@]})) || exec rmdir -- "$scratch"
exit $status
