# Return the names of a run's hosts, and how many slots it has on each, as two lines of words.
# The wrapper's second argument is the path of scontrol.
sub find_hosts {
    my (@names, @counts);
    if (open my $answer, '-|', $ARGV[1], 'show', 'hostnames') {
        chomp(@names = <$answer>);
    }
    for (split /,/, $ENV{SLURM_TASKS_PER_NODE}) {    # Such as 4(x2),1
        my ($tasks, $repeats) = /\d+/g;
        push @counts, ($tasks * ($ENV{SLURM_CPUS_PER_TASK} // 1)) x ($repeats // 1);
    }
    (@names ? "@names" : our $host, "@counts");
}

