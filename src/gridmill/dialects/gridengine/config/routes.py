"""Grid Engine tries every queue for a job that names none. In an imported site a route does."""

from msgspec.structs import replace

from gridmill.dialects.gridengine.config.kind import Note, put
from gridmill.dialects.gridengine.config.queues import with_queue
from gridmill.model.site import STARTER_QUEUE, Queue, Site

_ROUTER = "any"


def with_default_queue(site: Site, names: list[str], note: Note) -> Site:
    """Have such a job go to the first of these queues that takes it, unless the site has a say."""
    present, router = site.settings.default_queue, site.queues.get(_ROUTER)
    if present not in ("", _ROUTER, STARTER_QUEUE.name, *names) or (router and not router.routes):
        note(f"jobs that name no queue still go to the default queue, {present or 'if any'}")
        return site
    if router or len(names) > 1:
        earlier = router.route_destinations if router else ()
        names = [*(name for name in earlier if name not in names), *names]
        site = with_queue(site, router_to(_ROUTER, names))
        note(f"a job that names no queue goes to the first of {', '.join(names)} that takes it")
    default = _ROUTER if _ROUTER in site.queues else names[0]
    return replace(site, settings=put(site.settings, "default_queue", default))


def router_to(name: str, destinations: list[str]) -> Queue:
    return Queue(
        name=name,
        routes=True,
        enabled=True,
        started=True,
        route_destinations=tuple(destinations),
        route_held_jobs=True,
        route_waiting_jobs=True,
    )
