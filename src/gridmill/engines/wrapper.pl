# One run of a gridmill job, on an engine's node, as its owner. The first argument is its bundle.
#
# Whoever creates the run's mark first decides: this script, and it runs; or gridmill, and it never
# does. All that gridmill learns of the run is then added to the mark, as `NUL name=value NUL`, and
# outlasts the engine's memory.
#
# A trivial job must cost little more than it does bare. A shell would start three more processes for
# it, and Python itself costs more than those. So this is Perl, which loads no module here, not even
# `strict`. A function that is not here is in `seldom.pl`, which is compiled at the first call.

our ($position, $host, @hosts, @slots);    # From the engine's prelude.
our ($bundle, $mark, %orders, %blanks, $scratch, $stdout, $stderr, $started, $uptime_at_start);
our ($pid, $wait_status);                  # Of the job's script.
our %caught_at;                            # When each signal last came.
our $own_path = $ENV{PATH};                # Our own helpers get none of the job's variables.

# Linux's numbers. Fcntl takes as long to load as a job takes to run.
our ($APPENDING, $O_EXCL, $O_TRUNC, $O_NONBLOCK, $F_SETFL) = (02501, 0200, 01000, 04000, 4);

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

sub note {
    my %notes = @_;
    syswrite $mark, join '', map "\0$_=$notes{$_}\0", keys %notes;
}

# Return one of the run's orders, with its blanks filled in.
sub words { map s/\0(\w+)\0/$blanks{$1}/gr =~ tr/\0//dr, unpack '(N/a)*', $orders{ $_[0] } }
sub word { (words(@_))[0] }

sub uptime { 0 + slurp('/proc/uptime') }

# Others can see the ticket, and so could take a name that was made from it.
sub make_scratch {
    my $folder = sprintf '%s/gridmill-%012x', $ENV{TMPDIR} || '/tmp', rand 2**48;
    mkdir($folder, 0700) ? $folder : retry_scratch($folder);
}

sub finish {
    not $scratch or rmdir $scratch or remove_scratch();
    note(%caught_at, ended => $started + uptime() - $uptime_at_start);
    exit $_[0];
}

# Name each host so many times for so many of its slots; or once, with the queue.
sub write_host_file {
    my ($path, $lines, $for_slots, $queue) = words('host_file');
    @hosts >= @slots or fail('list its nodes', "$ARGV[1] is missing or has failed");
    open my $file, '>', $path or fail("write $path");
    for my $name (@hosts) {
        my $count = shift @slots;
        print $file defined $queue
            ? "$name $count $queue\@$name UNDEFINED\n"
            : "$name\n" x ($count * $lines / $for_slots);
    }
    close $file or fail("write $path");
}

# With O_NONBLOCK a FIFO that nobody reads is an error, not a wait without end.
sub open_output {
    my ($stream, $descriptor) = @_;
    my ($path, $default_name, $suffix) = words($stream);
    if (-d $path or $path =~ m{/\z}) {
        $path =~ s{/?\z}{/$default_name$suffix};
    } elsif (-f _ or not -e _) {
        $path .= $suffix;
    }
    my $flags = $APPENDING | $O_NONBLOCK | ($orders{appends} ? 0 : $O_TRUNC);
    my $file;
    sysopen $file, $path, $flags or $file = retry_output($path, $flags);
    fcntl $file, $F_SETFL, $APPENDING;
    note("output$descriptor" => $blanks{$stream} = $path, "start$descriptor" => -s $file || 0);
    $file;
}

sub become_job {
    my @command = @_;
    apply_rlimits() if $orders{rlimits};
    open STDOUT, '>&', $stdout;
    open STDERR, '>&', $stderr;
    $SIG{TERM} = 'DEFAULT';
    kill TERM => $$ if $caught_at{TERM};    # It was cancelled before it could hear of that.
    exec { $command[0] } @command or cannot_run($command[0]);
}

($bundle) = @ARGV;
sysopen $mark, "$bundle/$position.mark", $APPENDING | $O_EXCL or stand_down();

# The engine signals the whole job. Unlike ignoring a signal, catching it is not inherited.
my @usual = qw(HUP INT QUIT ABRT USR1 USR2 PIPE ALRM TERM CONT TSTP XCPU XFSZ VTALRM PROF IO PWR);
@SIG{@usual} = (sub { $caught_at{ $_[0] } = time }) x @usual;

# This clock has only whole seconds. Rounding up keeps the run after whatever led to it.
($started, $uptime_at_start) = (time + 1, uptime());
note(hosts => "@hosts", slots => "@slots", started => $started) or stand_down(has_mark => 1);
%orders = unpack '(N/a)*', slurp("$bundle/$position");
%orders and $orders{shared} = slurp(word('shared')) or fail("read $bundle");

$scratch = make_scratch();
@blanks{qw(host host_count slots scratch)} = ($host, 0 + @hosts, $slots[0], substr $scratch, 1);
mkdir for words('folders');
write_host_file() if $orders{host_file};

umask word('umask');
$stderr = open_output(stderr => 4);    # It comes first, to say what is wrong with stdout.
$stdout = $orders{stdout} ? open_output(stdout => 3) : $stderr;
$blanks{stdout} //= $blanks{stderr};
note(pid => $$);                       # From here on, gridmill reads the mark only at the end.
stage_in() if $orders{stage_in} or $orders{stage_out};    # Later, `seldom` may have been removed.
chdir($ENV{PWD} = word('folder')) or cannot_enter();
redirect_input() if $orders{stdin} or $orders{input};    # The engine has given us /dev/null.

# The child would have to copy each page that it wrote for these.
my @command = words('command');
for (unpack('(N/a)*', $orders{shared}), words('variables')) {
    my ($name, $value) = split /=/, $_, 2;
    $ENV{$name} = $value;
}
$pid = fork // fail('start a process');
become_job(@command) if not $pid;
$SIG{ALRM} = sub { eval { watch() } };
alarm 1;
$wait_status = $? if waitpid($pid, 0) > 0;    # Or else `watch` has seen it end.
my ($status, $signal) = ($wait_status >> 8, $wait_status & 127);
my (undef, undef, $user_seconds, $system_seconds) = times;
note(status => $status, signal => $signal, cpu => $user_seconds + $system_seconds);

my $is_delivered = !$orders{stage_out} || stage_out();
remove_transient_outputs() if $orders{transient} and $is_delivered and not $wait_status;
finish($signal ? 128 + $signal : $status);
