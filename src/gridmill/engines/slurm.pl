#!/usr/bin/perl
# Where Slurm has put this run.
our $position = $ENV{SLURM_ARRAY_TASK_ID} // 0;
our ($host, $host_count) = @ENV{qw(SLURMD_NODENAME SLURM_JOB_NUM_NODES)};
our $slots = $ENV{SLURM_TASKS_PER_NODE} * ($ENV{SLURM_CPUS_PER_TASK} // 1);    # Of 4(x2),1 it is 4.
# These count within the bundle, and a script that suits several systems would believe them.
delete @ENV{ map "SLURM_ARRAY_$_", qw(JOB_ID TASK_ID TASK_COUNT TASK_MIN TASK_MAX TASK_STEP) };

