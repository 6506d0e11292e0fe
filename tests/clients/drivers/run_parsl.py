"""A pilot job runs apps, one of which fails; the provider follows and cancels jobs."""

import parsl
from common import FOREVER, HERE, LOOPBACK, VARIANT, eventually
from parsl.app.errors import BashExitFailure
from parsl.jobs.states import JobState
from parsl.launchers import SingleNodeLauncher


def new_provider():
    if VARIANT == "TorqueProvider":
        # Its default is aprun, which only a Cray has. This is the other providers' default.
        return parsl.providers.TorqueProvider(launcher=SingleNodeLauncher())
    return getattr(parsl.providers, VARIANT)()


@parsl.python_app
def double(number):
    return 2 * number


@parsl.bash_app
def fail():
    return "exit 3"


def run_apps():
    executor = parsl.HighThroughputExecutor(address=LOOPBACK, provider=new_provider())
    with parsl.load(parsl.Config(executors=[executor])):
        assert double(double(3)).result() == 12
        error = fail().exception()
        assert isinstance(error, BashExitFailure)
        assert error.exitcode == 3


def follow_and_cancel():
    provider = new_provider()
    provider.script_dir = str(HERE)
    long, short = provider.submit(FOREVER, 1), provider.submit("touch ~/ran", 1)
    expected = [JobState.RUNNING, JobState.COMPLETED]
    eventually(lambda: [each.state for each in provider.status([long, short])] == expected)
    assert (HERE / "ran").exists()
    assert provider.cancel([long]) == [True]


if __name__ == "__main__":
    run_apps()
    follow_and_cancel()
