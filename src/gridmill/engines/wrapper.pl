# One run of a gridmill job, on an engine's node, as its owner. The first argument is its bundle.
#
# Whoever creates the run's mark first decides: this script, and it runs; or gridmill, and it never
# does. All that gridmill learns of the run is then added to the mark, as `NUL name=value NUL`, and
# outlasts the engine's memory.
#
# A trivial job must cost little more than it does bare. A shell would start three more processes for
# it, and Python itself costs more than those. So this is Perl, which loads no module here, not even
# `strict`, and compiles `seldom.pl` only for a run that needs it.

our ($position, $host, @hosts, @slots);    # From the engine's prelude.
our ($bundle, $mark, %orders, %blanks, @outputs, $stderr, $scratch, $pid, $seconds, $deadline);
our ($started, $uptime_at_start);

# Linux's numbers. Fcntl and Errno take as long to load as a job takes to run.
our ($APPENDING, $O_EXCL, $O_TRUNC, $EEXIST) = (02101, 0200, 01000, 17);

sub AUTOLOAD {
    my $name = our $AUTOLOAD;
    require "$bundle/seldom";
    goto &$name;
}

sub slurp {
    open my $file, '<', $_[0] or return '';
    local $/;
    <$file> // '';
}

sub note {
    my %notes = @_;
    syswrite $mark, join '', map "\0$_=$notes{$_}\0", keys %notes;
}

# Return one of the run's orders, with its blanks filled in.
sub words { map s/\0(\w+)\0/$blanks{$1}/gr =~ tr/\0//dr, unpack '(N/a)*', $orders{ $_[0] } }
sub word { (words(@_))[0] }

sub uptime { 0 + slurp('/proc/uptime') }

sub finish {
    my ($status, $keeps_scratch) = @_;
    if ($scratch and not $keeps_scratch and not rmdir $scratch) {
        system 'chmod', '-R', 'u+rwX', '--', $scratch;
        system 'rm', '-rf', '--', $scratch;
    }
    note(ended => $started + uptime() - $uptime_at_start);
    exit $status;
}

sub open_output {
    my ($descriptor, $path, $default_name, $suffix) = @_;
    if (-d $path or $path =~ m{/\z}) {
        $path =~ s{/?\z}{/$default_name$suffix};
    } elsif (-f _ or not -e _) {
        $path .= $suffix;
    }
    my ($file, $flags) = (undef, word('appends') ? $APPENDING : $APPENDING | $O_TRUNC);
    sysopen $file, $path, $flags
        or make_parents($path) and sysopen $file, $path, $flags
        or fail(no_output => "write $path");
    note("output$descriptor" => $path, "start$descriptor" => -s $file || 0);
    unshift @outputs, $path;
    $file;
}

sub become_job {
    my ($stdin, $stdout) = @_;
    my @command = words('command');
    apply_rlimits() if $orders{rlimits};
    for (unpack('(N/a)*', $orders{shared}), words('variables')) {
        my ($name, $value) = split /=/, $_, 2;
        $ENV{$name} = $value;
    }
    open STDIN, '<&', $stdin;
    open STDOUT, '>&', $stdout;
    open STDERR, '>&', $stderr;
    exec { $command[0] } @command or complain(launch_failed => "cannot run $command[0]: $!");
    exit 1;
}

($bundle) = @ARGV;
sysopen $mark, "$bundle/$position.mark", $APPENDING | $O_EXCL
    or exit($! != $EEXIST);

# The engine signals the whole job. Unlike ignoring a signal, catching it is not inherited.
my @caught = qw(HUP INT QUIT ABRT USR1 USR2 PIPE ALRM XCPU XFSZ VTALRM PROF IO PWR TSTP);
@SIG{@caught} = (sub { }) x @caught;
$SIG{TERM} = sub { note(terminated => ''); $deadline //= $seconds + word('grace_seconds') };

# This clock has only whole seconds. Rounding up keeps the run after whatever led to it.
($started, $uptime_at_start) = (time + 1, uptime());
note(hosts => "@hosts", slots => "@slots", started => $started, pid => $$);
%orders = unpack '(N/a)*', slurp("$bundle/$position");
$orders{shared} = slurp(word('shared')) or fail(launch_failed => "read $bundle");

# Others can see the ticket, and so could take a name that was made from it.
my $temporary = $ENV{TMPDIR} || '/tmp';
until (mkdir $scratch = sprintf('%s/gridmill-%012x', $temporary, rand 2**48), 0700) {
    undef $scratch;
    $! == $EEXIST or fail(launch_failed => "create a folder in $temporary");
}
%blanks = (
    host => $host,
    host_count => scalar @hosts,
    host_file => "$bundle/$position.hosts",
    scratch => substr($scratch, 1),
    slots => $slots[0],
);
make_parents($_) for words('folders');
if ($orders{host_lines} and open my $file, '>', $blanks{host_file}) {
    my ($lines, $for_slots) = words('host_lines');
    for (0 .. $#hosts) {
        print $file $orders{queue}
            ? "$hosts[$_] $slots[$_] ${\ word('queue')}\@$hosts[$_] UNDEFINED\n"
            : "$hosts[$_]\n" x ($slots[$_] * $lines / $for_slots);
    }
}

umask word('umask');
# Stderr comes first, so that it can say what is wrong with stdout.
$stderr = open_output(4, words('stderr'));
my $stdout = $orders{stdout} ? open_output(3, words('stdout')) : $stderr;
@blanks{ 'stdout', 'stderr' } = @outputs[ 0, -1 ];
stage_in() if $orders{stage_in} or $orders{stage_out};    # Later, `seldom` may have been removed.
chdir($ENV{PWD} = word('folder')) or cannot_enter();
my $stdin = $orders{input} && open_input();
$stdin or open $stdin, '<', word('stdin') or fail(launch_failed => 'read ' . word('stdin'));

$pid = fork // fail(launch_failed => 'start a process');
become_job($stdin, $stdout) if not $pid;
# Seconds are counted, since those for which the engine suspends the whole job are not to count.
$SIG{ALRM} = sub { alarm 1 or eval { watch() } };
alarm 1;
waitpid $pid, 0;
my ($status, $signal, undef, undef, $user_seconds, $system_seconds) = ($? >> 8, $? & 127, times);
$SIG{ALRM} = sub { };
note(status => $status, signal => $signal, cpu => $user_seconds + $system_seconds);

my $has_leftovers = $orders{stage_out} && !stage_out();
unlink grep -f, @outputs[ words('transient') ] if not $status and not $signal;
finish($signal ? 128 + $signal : $status, $has_leftovers);
