# For `wrapper.pl`, in a run that fails, stages files, has rlimits or lasts a second.

our ($stderr, $pid, $seconds, $deadline, $EEXIST);
my ($next_census, $peak_kilobytes) = (1, 0);

sub tell_owner { syswrite $stderr, word('notice_prefix') . "$_[0]\n" if $stderr }

sub complain {
    my ($cause, $words) = @_;
    note($cause => $words);
    tell_owner($words);
}

sub fail {
    my ($cause, $action, $reason) = @_;
    complain($cause => "cannot $action: " . ($reason // $!));
    finish(1);
}

sub cannot_enter {
    my $folder = word('folder');
    word('is_home') or fail(launch_failed => "enter $folder");
    tell_owner("no home directory $folder; starting in /");
    chdir($ENV{PWD} = '/');
}

# Make the folders that a path leads through.
sub make_parents {
    my ($path) = @_;
    while ($path =~ m{[^/](?=/)}g) {
        my $folder = substr $path, 0, pos $path;
        -e $folder or mkdir $folder or $! == $EEXIST or return 0;
    }
    1;
}

# Return a file with no name, which holds what a login shell is to read.
sub open_input {
    open my $file, '+>', undef or fail(launch_failed => 'create a temporary file');
    syswrite $file, word('input');
    sysseek $file, 0, 0;
    $file;
}

# One that is above the engine's own is left as it is.
sub apply_rlimits { system 'prlimit', "--pid=$$", $_ for words('rlimits') }

sub identity { join ' ', (stat $_[0])[ 0, 1 ] }
sub last_name { $_[0] =~ s{.*/}{}sr }

# Copy what `$source` names or matches. Return what is wrong, if anything.
sub copy {
    my ($source, $target) = @_;
    my @sources = $source;
    if (-e $source) {
        my @places = ($target, "$target/" . last_name($source));
        return '' if grep identity($_) eq identity($source), @places;
    } else {
        require File::Glob;
        @sources = File::Glob::bsd_glob($source, File::Glob::GLOB_NOCHECK());
    }
    $target .= '/' if @sources > 1;
    $target =~ s{[^/]*\z}{} if -d $source and last_name($source) eq last_name($target);
    make_parents($target) or return "$!";
    my @cp = ('cp', '-RL', '--preserve=mode,timestamps', '--', @sources, $target);
    open my $complaints, '-|', 'sh', '-c', 'exec "$@" 2>&1', 'sh', @cp or return "$!";
    my $said = join '', <$complaints>;
    close $complaints ? '' : $said =~ s/.*: |\n//sgr || 'cp failed';
}

sub stage_in {
    my @ends = words('stage_in');
    while (my ($here, $there) = splice @ends, 0, 2) {
        my $reason = copy($there, $here);
        fail(launch_failed => "stage in $here", $reason) if $reason;
    }
}

# Return whether nothing has to be left on this node.
sub stage_out {
    my ($is_whole, @ends) = (1, words('stage_out'));
    while (my ($here, $there) = splice @ends, 0, 2) {
        my $reason = copy($here, $there) or next;
        $is_whole = 0 if -e $here;
        complain(shortfall => "cannot stage out $here: $reason");
    }
    $is_whole;
}

# Return the job's resident kilobytes and CPU seconds on this node, and then its processes.
sub census {
    require POSIX;
    my (%children, %pages, %ticks);
    opendir my $proc, '/proc';
    for my $each (grep /^\d+$/, readdir $proc) {
        my @fields = split ' ', slurp("/proc/$each/stat") =~ s/.*\)//sr or next;
        push @{ $children{ $fields[1] } }, $each;
        $pages{$each} = $fields[21];
        $ticks{$each} += $_ for @fields[ 11 .. 14 ];
    }
    my ($pages, $ticks, @members) = (0, 0);
    my @unvisited = $pid;
    while (my $each = shift @unvisited) {
        push @members, $each;
        push @unvisited, @{ delete $children{$each} // [] };
        $pages += $pages{$each};
        $ticks += $ticks{$each};
    }
    my $kilobytes = $pages * POSIX::sysconf(POSIX::_SC_PAGESIZE()) / 1024;
    ($kilobytes, int($ticks / POSIX::sysconf(POSIX::_SC_CLK_TCK())), @members);
}

sub signal_job {
    my (undef, undef, @members) = census();
    kill $_[0], @members;
}

sub overrun {
    my ($cause, $use, $limit) = @_;
    return if defined $deadline;
    $deadline = $seconds + word('overtime_seconds');
    note($cause => "$use exceeded limit $limit");
    tell_owner("job killed: $use exceeded limit $limit");
    signal_job(word('stop_signal'));
}

# Once a second: measure memory, and keep time better than the engine does.
sub watch {
    my ($cpu_limit, $walltime) = (word('cpu_seconds'), word('walltime_seconds'));
    if (++$seconds >= $next_census) {
        $next_census = $seconds + ($seconds < 100 ? 1 + int($seconds / 10) : 10);
        my ($kilobytes, $cpu_seconds) = census();
        note(kilobytes => $peak_kilobytes = $kilobytes) if $kilobytes > $peak_kilobytes;
        overrun(cpu_time => "cput $cpu_seconds", $cpu_limit)
            if $cpu_limit and $cpu_seconds > $cpu_limit;
    }
    signal_job('USR1') if $seconds == word('warning_seconds');
    overrun(walltime => 'walltime ' . ($seconds + 1), $walltime) if $seconds == $walltime;
    signal_job('KILL') if defined $deadline and $seconds >= $deadline;
}

1;
