#!/bin/bash
# Where Slurm has put this run. $2 is the path of scontrol.
position=${SLURM_ARRAY_TASK_ID:-0}
host=$SLURMD_NODENAME
hosts=("$host")
((SLURM_JOB_NUM_NODES == 1)) || mapfile -t hosts < <("$2" show hostnames)
slots=()
for part in ${SLURM_TASKS_PER_NODE//,/ }; do # Such as 4(x2),1
    repeats=1
    [[ $part == *x* ]] && repeats=${part#*x}
    for ((left = ${repeats%\)}; left; left--)); do
        slots+=($((${part%\(*} * ${SLURM_CPUS_PER_TASK:-1})))
    done
done
# These count within the bundle, and a script that suits several systems would believe them.
unset "${!SLURM_ARRAY_@}"
