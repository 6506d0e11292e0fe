import pytest


class Ana:
    """A user of the queue that runs on Slurm."""

    def __init__(self, site, user):
        self._site = site
        self.user = user

    def qsub(self, script="true", *arguments, queue="far", **options):
        return self._site.qsub(script, "-q", queue, *arguments, user=self.user, **options)

    def refusal(self, *arguments, queue="far"):
        return self._site.refused("qsub", "-q", queue, *arguments, stdin="true", user=self.user)

    def bundles(self):
        return list(self.user.home.glob(".gridmill-jobs/*"))


@pytest.fixture
def site(slurm_site):
    return slurm_site


@pytest.fixture
def ana(site, users):
    return Ana(site, users.ana)


@pytest.fixture
def pair(site):
    """A queue on the nodes n1, which is `fast`, and n2. Each has two slots and 1000 MB."""
    site.qmgr("create queue pair engine = slurm, engine_queue = pair, enabled = 1, started = 1")
    return "pair"
