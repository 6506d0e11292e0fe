# For `wrapper.pl`, in a run that fails, stages files, has input, rlimits or several hosts, or lasts
# a second.

our ($position, $host, $host_count, $slots);    # From the engine's prelude.
our ($bundle, $mark, %orders, $scratch, $hosts, $slot_counts, $clock_at_boot);
our ($stdout, $stderr);                         # The paths that the job's streams go to.
our ($pid, $wait_status);                       # Of the job's script.
our %caught_at;                                 # When each signal last came.
our $own_path;                                  # Our own helpers get none of the job's variables.

my ($EEXIST, $ENOSPC, $EDQUOT, $WNOHANG, $TICKS_PER_SECOND) = (17, 28, 122, 1, 100);
my ($O_NONBLOCK, $F_SETFL) = (04000, 4);
my ($seconds, $next_census, $peak_kilobytes, $deadline) = (0, 1, 0);

## What goes wrong

# Leave without a run. After status 0 gridmill hands the job over anew, unless it has taken it back.
sub stand_down {
    my ($error, %run) = (0 + $!, @_);
    unlink "$bundle/$position.mark" if $run{has_mark};
    exit not grep $error == $_, $EEXIST, $ENOSPC, $EDQUOT;
}

# Add a line to the job's stderr, if that will take it at once.
sub tell_owner {
    vec(my $writable = '', fileno STDERR, 1) = 1;
    syswrite STDERR, word('notice_prefix') . "$_[0]\n" if select(undef, $writable, undef, 0) > 0;
}

sub complain {
    my ($cause, $words) = @_;
    note("$cause=$words");
    tell_owner($words);
}

sub fail {
    my ($action, $reason, $cause) = @_;
    complain($cause // 'launch_failed', "cannot $action: " . ($reason // $!));
    finish(1);
}

# This is for the job's own process, after which the wrapper clears up.
sub cannot_run {
    complain(launch_failed => "cannot run $_[0]: $!");
    exit 1;
}

sub cannot_enter {
    my $folder = word('folder');
    $orders{is_home} or fail("enter $folder");
    tell_owner("no home directory $folder; starting in /");
    chdir($ENV{PWD} = '/');
}

sub retry_scratch {
    (my $folder, $scratch) = $scratch;
    until (mkdir $folder .= int rand 10, 0700) {
        $! == $EEXIST or fail("create $folder");
    }
    $scratch = $folder;
}

sub retry_output {
    my ($file, $path, $flags) = @_;
    make_parents($path) and sysopen $file, $path, $flags or fail("write $path", "$!", 'no_output');
}

## Before and after the job

# Run one of our own helpers, whose complaints are not for the job's owner. Return its status.
sub quietly {
    local %ENV = (PATH => $own_path);
    open my $own, '>&', \*STDERR;
    open STDERR, '>', '/dev/null';
    my $status = system @_;
    local $!;
    open STDERR, '>&', $own;
    $status;
}

# Name each host as often as its pieces, which are dealt out in order, ask; or once, with the queue.
sub host_lines {
    my ($queue, $slots_per_piece, @parts) = words('host_lines');
    my @lines_by_piece;
    while (my ($pieces, $lines) = splice @parts, 0, 2) {
        push @lines_by_piece, ($lines) x $pieces;
    }
    my ($names, $counts) = map [ split ' ' ], $hosts, $slot_counts;
    @$names >= @$counts or fail('list its nodes', "$ARGV[1] is missing or has failed");
    join '', map {
        my ($name, $count) = ($_, shift @$counts);
        length $queue
            ? "$name $count $queue\@$name UNDEFINED\n"
            : map "$name\n" x $_, splice @lines_by_piece, 0, $count / $slots_per_piece;
    } @$names;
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

# A login shell that reads its command line opens the job's own input itself.
sub redirect_input {
    my ($path, $input, $file) = map scalar word($_), 'stdin', 'input';
    if (defined $path) {
        sysopen $file, $path, $O_NONBLOCK or fail("read $path");
        fcntl $file, $F_SETFL, 0;
    }
    if (defined $input) {
        open $file, '+>', undef and print $file $input and seek $file, 0, 0
            or fail('write a temporary file');
    }
    open STDIN, '<&', $file;
}

# In the job's own process. An rlimit that is above the engine's own is left as it is.
sub confine {
    kill TERM => $$ if $caught_at{TERM};    # It was cancelled before it could hear of that.
    quietly('prlimit', "--pid=$$", $_) >= 0 or cannot_run('prlimit') for words('rlimits');
}

sub identity { join ' ', (stat $_[0])[ 0, 1 ] }

# Remove only a plain file that is still the one opened, and holds no stream that is to be kept.
sub remove_transient_outputs {
    my %streams = (stdout => [ $stdout, *STDOUT ], stderr => [ $stderr, *STDERR ]);
    my @names = words('transient');
    return if $orders{stdout} and @names == 1 and identity(*STDOUT) eq identity(*STDERR);
    for (@streams{@names}) {
        my ($path, $file) = @$_;
        unlink $path if not -l $path and -f _ and identity($path) eq identity($file);
    }
}

sub deliver { stage_out() and not $wait_status and remove_transient_outputs() }

sub remove_scratch {
    return if quietly('rm', '-rf', '--', $scratch) == 0;
    quietly('chmod', '-R', 'u+rwX', '--', $scratch);
    quietly('rm', '-rf', '--', $scratch);
}

## Staging

sub last_name { $_[0] =~ s{.*/}{}sr }

# Return the path if it exists or matches nothing, and else what it matches.
sub matches {
    my ($pattern) = @_;
    return $pattern if -e $pattern;
    require File::Glob;
    # Brackets are first taken as they are, since an array task has them in its id.
    for my $reading ($pattern =~ s/\[/[[]/gr, $pattern) {
        my @paths = File::Glob::bsd_glob($reading, 0);
        return @paths if @paths;
    }
    $pattern;
}

# Return what is wrong, if anything.
sub copy {
    my ($target, @sources) = @_;
    s{(?<=[^/])/+\z}{} for @sources;
    if (@sources > 1) {
        $target .= '/';
    } elsif (-d $sources[0] and last_name($sources[0]) eq last_name($target)) {
        $target =~ s{[^/]*\z}{};    # Or a second copy would end up inside the first.
    }
    # In a shared folder, it may be where it is wanted already.
    @sources = grep {
        my $own = identity($_);
        not $own or not grep identity($_) eq $own, $target, "$target/" . last_name($_);
    } @sources or return '';
    make_parents($target) or return "$!";
    my $is_device = -e $target && !-f _ && !-d _;
    my @options = $is_device ? () : ('-RLf', '--preserve=mode,timestamps');
    my @cp = ('cp', @options, '--', @sources, $target);
    local %ENV = (PATH => $own_path);
    open my $complaints, '-|', 'sh', '-c', 'exec "$@" 2>&1', 'sh', @cp or return "$!";
    my $said = join '', <$complaints>;
    close $complaints ? '' : $said =~ s/.*: |\n//sgr || 'cp failed';
}

sub stage_in {
    my @ends = words('stage_in');
    while (my ($here, $there) = splice @ends, 0, 2) {
        my $reason = copy($here, matches($there));
        fail("stage in $here", $reason) if $reason;
    }
}

# Return whether all has been copied. If something has not, and is here, the scratch folder stays.
sub stage_out {
    my @ends = words('stage_out');
    my (@troubles, $has_leftovers);
    while (my ($here, $there) = splice @ends, 0, 2) {
        my @sources = matches($here);
        my $reason = copy($there, @sources) or next;
        push @troubles, "cannot stage out $here: $reason";
        $has_leftovers ||= grep -e, @sources;
    }
    if ($has_leftovers) {
        push @troubles, "$scratch has been left on its node";
        undef $scratch;
    }
    complain(shortfall => join '; ', @troubles) if @troubles;
    not @troubles;
}

## While the job runs

sub uptime { 0 + slurp('/proc/uptime') }

# Return the job's resident kilobytes and CPU seconds on this node, and then its processes.
sub census {
    my (%children, %ticks);
    opendir my $proc, '/proc';
    for my $each (grep /^\d+$/, readdir $proc) {
        my @fields = split ' ', slurp("/proc/$each/stat") =~ s/.*\)//sr or next;
        push @{ $children{ $fields[1] } }, $each;
        $ticks{$each} += $_ for @fields[ 11 .. 14 ];
    }
    my ($kilobytes, $ticks, @members) = (0, 0);
    my @unvisited = $pid;
    while (my $each = shift @unvisited) {
        push @members, $each;
        push @unvisited, @{ delete $children{$each} // [] };
        $kilobytes += $1 if slurp("/proc/$each/status") =~ /^VmRSS:\s*(\d+)/m;
        $ticks += $ticks{$each};
    }
    ($kilobytes, int($ticks / $TICKS_PER_SECOND), @members);
}

sub signal_job {
    my (undef, undef, @members) = census();
    kill $_[0], @members;
}

sub overrun {
    my ($cause, $use, $limit) = @_;
    return if defined $deadline;
    $deadline = $seconds + word('overtime_seconds');
    note("$cause=$use exceeded limit $limit");
    tell_owner("job killed: $use exceeded limit $limit");
    signal_job(word('stop_signal'));
}

# An engine wakes a job that it is ending. A SIGTERM that comes alone is just a signal.
sub is_cancelled {
    my ($terminated_at, $woken_at) = @caught_at{qw(TERM CONT)};
    $terminated_at and $woken_at and abs($terminated_at - $woken_at) <= 1;
}

sub on_second {
    my ($cpu_limit, $walltime) = (word('cpu_seconds'), word('walltime_seconds'));
    if (++$seconds >= $next_census) {
        $next_census = $seconds + ($seconds < 100 ? 1 + int($seconds / 10) : 10);
        my ($kilobytes, $cpu_seconds) = census();
        note('kilobytes=' . ($peak_kilobytes = $kilobytes)) if $kilobytes > $peak_kilobytes;
        overrun(cpu_time => "cput $cpu_seconds", $cpu_limit)
            if $cpu_limit and $cpu_seconds > $cpu_limit;
    }
    signal_job('USR1') if $seconds == word('warning_seconds');
    overrun(walltime => 'walltime ' . ($seconds + 1), $walltime) if $seconds == $walltime;
    $deadline //= $seconds + word('grace_seconds') if is_cancelled();
    signal_job('KILL') if defined $deadline and $seconds >= $deadline;
}

# From the job's first second to its end: measure memory, and keep time better than the engine does.
# Each second is due by the clock, since a chain of alarms would drift, and hide a suspension.
sub watch {
    local $?;
    # Now that it is worth the cost, outlive any signal. SIGCHLD also cuts the sleep short.
    $SIG{$_} ||= sub { } for grep !/^(KILL|STOP|NUM3[23])$/, keys %SIG;
    my ($due, $paused_seconds) = (uptime(), 0);
    while (1) {
        my $late_seconds = uptime() - $due;
        if ($late_seconds > 1) {    # The engine had suspended the whole job, this process too.
            note('paused=' . ($paused_seconds += $late_seconds));
            $due += $late_seconds;
        }
        if (my $ended = waitpid $pid, $WNOHANG) {
            $wait_status = $? if $ended > 0;
            return;
        }
        if ($late_seconds < -0.005) {    # The clock has hundredths.
            select undef, undef, undef, -$late_seconds;
        } else {
            $due++;
            on_second();
        }
    }
}

1;
