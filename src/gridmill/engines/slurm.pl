#!/usr/bin/perl
# Where Slurm has put this run. The second argument is the path of scontrol.
our $position = $ENV{SLURM_ARRAY_TASK_ID} // 0;
our $host = $ENV{SLURMD_NODENAME};
our (@hosts, @slots) = $host;
if ($ENV{SLURM_JOB_NUM_NODES} > 1 and open my $names, '-|', $ARGV[1], 'show', 'hostnames') {
    chomp(@hosts = <$names>);
}
for (split /,/, $ENV{SLURM_TASKS_PER_NODE}) {    # Such as 4(x2),1
    my ($tasks, $repeats) = /\d+/g;
    push @slots, ($tasks * ($ENV{SLURM_CPUS_PER_TASK} // 1)) x ($repeats // 1);
}
# These count within the bundle, and a script that suits several systems would believe them.
delete @ENV{grep /^SLURM_ARRAY_/, keys %ENV};

