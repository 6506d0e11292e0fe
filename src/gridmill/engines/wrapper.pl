# One run of a gridmill job, on an engine's node, as its owner. The first argument is its bundle.
#
# Whoever creates the run's mark first decides: this script, and it runs; or gridmill, and it never
# does. All that gridmill learns of the run is then added to the mark, as `NUL name=value NUL`, and
# outlasts the engine's memory.
#
# A trivial job must cost little more than it does bare. A shell would start three more processes,
# and Python itself costs more than those. So this is Perl, of which a hundred lines take as long to
# compile as such a job takes to run. It has no pattern, and loads no module, not even `strict`.
# The rest is in `seldom.pl`: it declares the variables, and is compiled at the first call to it.

($bundle, $own_path) = ($ARGV[0], $ENV{PATH});

sub AUTOLOAD {
    my $name = our $AUTOLOAD;
    { local $!; require "$bundle/seldom" }
    goto &$name;
}

sub slurp {
    open my $file, '<', $_[0] or return '';
    local $/;
    <$file> // '';
}

sub note { syswrite $mark, join '', map "\0$_\0", @_ }

# Return one of the run's orders, with its blanks filled in.
sub words {
    map sprintf($_, $host, $host_count, $slots, $scratch, $stdout, $stderr),
        unpack '(N/a)*', $orders{ $_[0] };
}
sub word { (&words)[0] }

# Linux's numbers stand for Fcntl's names, which take as long to load as a job takes to run.
# With O_NONBLOCK a FIFO that nobody reads is an error, not a wait without end.
sub open_output {
    my ($file, $number, $given, $inside, $plain) = @_;
    my $path = -d $given ? $inside : -f _ || !-e _ ? $plain : $given;
    my $flags = $orders{appends} ? 06101 : 07101;    # O_WRONLY, CREAT, APPEND, NONBLOCK; and TRUNC
    sysopen $file, $path, $flags or retry_output($file, $path, $flags);
    fcntl $file, 4, 02000;                           # F_SETFL, O_APPEND
    note("output$number=$path", "start$number=" . (-s $file || 0));
    $path;
}

sub finish {
    not $scratch or rmdir $scratch or remove_scratch();
    note(map("$_=", keys %caught_at), 'ended=' . ($clock_at_boot + slurp('/proc/uptime')));
    exit $_[0];
}

# This can take a while, in which the run may still be taken back.
($hosts, $slot_counts) = $host_count > 1 ? find_hosts() : ($host, $slots);
sysopen $mark, "$bundle/$position.mark", 02301 or stand_down();    # O_WRONLY, CREAT, EXCL, APPEND

# The engine signals the whole job. Unlike ignoring a signal, catching it is not inherited.
sub on_signal { $caught_at{ $_[0] } = time }
$SIG{$_} = \&on_signal
    for qw(HUP INT QUIT ABRT USR1 USR2 PIPE TERM CONT TSTP XCPU XFSZ VTALRM PROF IO PWR);
$SIG{ALRM} = sub { eval { watch() } if $pid };

# This clock has only whole seconds. Rounding up keeps the run after whatever led to it.
my $started = time + 1;
$clock_at_boot = $started - slurp('/proc/uptime');
note("hosts=$hosts", "slots=$slot_counts", "started=$started") or stand_down(has_mark => 1);
%orders = unpack '(N/a)*', slurp("$bundle/$position");
my $shared = %orders && slurp(word('shared')) or fail("read $bundle");

# Others can see the ticket, and so could take a name that was made from it.
$scratch = sprintf '%s/gridmill-%012x', $ENV{TMPDIR} || '/tmp', rand 2**48;
mkdir $scratch, 0700 or retry_scratch();
mkdir for words('folders');
if (my ($path, $line, $times) = words('host_file')) {
    my ($lines, $file) = $host_count > 1 ? host_lines() : $line x $times;
    open $file, '>', $path and print $file $lines and close $file or fail("write $path");
}

# Stderr comes first, to say what is wrong with stdout.
umask word('umask');
$stdout = $stderr = open_output(*STDERR, 4, words('stderr'));
if ($orders{stdout}) { $stdout = open_output(*STDOUT, 3, words('stdout')) }
else                 { open STDOUT, '>&', *STDERR }
note("pid=$$");    # From here on, gridmill reads the mark only at the end.
stage_in() if $orders{stage_in} or $orders{stage_out};    # Later, `seldom` may have been removed.
chdir($ENV{PWD} = word('folder')) or cannot_enter();
redirect_input() if $orders{stdin} or $orders{input};    # The engine has given us /dev/null.

# The child would have to copy each page that it wrote for these.
my @command = words('command');
my %variables = (unpack('(N/a)*', $shared), words('variables'));
@ENV{ keys %variables } = values %variables;
if (not $pid = fork // fail('start a process')) {
    $SIG{TERM} = 'DEFAULT';
    confine() if $caught_at{TERM} or $orders{rlimits};
    exec { $command[0] } @command or cannot_run($command[0]);
}
alarm 1;
$wait_status = $? if waitpid($pid, 0) > 0;    # Or else `watch` has seen it end.
my ($status, $signal) = ($wait_status >> 8, $wait_status & 127);
my (undef, undef, $user_seconds, $system_seconds) = times;
note("status=$status", "signal=$signal", 'cpu=' . ($user_seconds + $system_seconds));
deliver() if $orders{stage_out} or $orders{transient};
finish($signal ? 128 + $signal : $status);
