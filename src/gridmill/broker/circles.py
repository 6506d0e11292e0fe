"""Finding a circle in a DAG's dependencies, whose nodes would wait for each other for ever."""

from collections.abc import Iterable, Mapping


def find_circle(successors: Mapping[int, Iterable[int]]) -> list[int]:
    """Return one, with its first node again at its end; or nothing.

    The broker waits for this, and `graphlib` takes several times as long.
    """
    path: dict[int, None] = {}
    cleared, untried = set(), [iter(successors)]
    while untried:
        for node in untried[-1]:
            if node in path:
                nodes = [*path, node]
                return nodes[nodes.index(node) :]
            if node in successors and node not in cleared:
                path[node] = None
                untried.append(iter(successors[node]))
                break
        else:
            untried.pop()
            if path:
                cleared.add(path.popitem()[0])
    return []
