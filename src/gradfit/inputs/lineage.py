"""Which shuffles the rows of a Dask collection have been through.

Dask shuffles a frame to merge, sort, index or group it, and the rows arrive in whatever order its tasks
finish. Two collections therefore agree on the order only if they come from the very same run of each shuffle.
Dask has no interface that says so, and the names of its tasks are all the record that it keeps.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from dask.base import collections_to_expr
from dask.task_spec import Alias
from dask.typing import Key
from distributed import Future, wait

from gradfit.rows.workers import Collection, is_array

Tasks: TypeAlias = dict[str, list[Any]]  # a graph's tasks, or their results, by the name in their keys

# The tasks that hand out a shuffled frame's rows. An array's own shuffles keep a fixed order.
_SHUFFLE = re.compile(r"(disk|task|simple|p2p)shuffle|hashjoin|broadcastjoin")
# Without a cluster, a persisted collection keeps only its name, which lists its latest steps. These steps
# follow a shuffle ("operation" sorts a partition) or hide what went before, unless the list starts at a file.
_AFTER_SHUFFLE = re.compile(r"(?!read).*(merge|join|shuffle|sort|operation|reset_index|repartition|fused)")
# The name of a collection whose only step of its own was to pick columns.
_SELECTION = re.compile(r"(getitem|drop_by_shallow_copy)-[0-9a-f]+")


@dataclass(frozen=True)
class Lineage:
    """Where a collection's rows come from. Data in memory has the default: nothing is known of it."""

    shuffles: frozenset[tuple[str, str]] = frozenset()  # those yet to run, each with the graph that it is in
    persisted: Tasks = field(default_factory=dict)  # the results that it reads
    is_persisted: bool = False  # whether it is just those results
    roots: frozenset[str] = frozenset()  # the names of what a frame is read from


def lineages(collections: Sequence[Collection]) -> list[Lineage]:
    """Return the lineage of each collection, for when `workers.together` computes them all."""
    frames = [each for each in collections if not is_array(each)]
    # The optimizer decides which shuffles the frames share, so they are planned together, as they will be.
    plans = iter(collections_to_expr(frames).optimize(fuse=False).operands if frames else ())
    return [_of_array(each) if is_array(each) else _of_frame(each, next(plans)) for each in collections]


def _of_frame(frame: Collection, plan: Any) -> Lineage:
    from dask.dataframe.dask_expr.io import FromGraph

    steps = [step._name for step in plan.walk() if step.dependencies()]
    shuffles = frozenset(("frames", name) for name in steps if _SHUFFLE.search(name))
    roots = [step for step in frame.expr.walk() if not step.dependencies()]
    persisted: Tasks = {}
    for root in roots:
        if isinstance(root, FromGraph):
            persisted |= _by_name(root.operand("layer"))
    is_persisted = isinstance(frame.expr, FromGraph)
    return Lineage(shuffles, persisted, is_persisted, frozenset(root._name for root in roots))


def _of_array(array: Collection) -> Lineage:
    shuffles = set()
    persisted: Tasks = {}
    for layer in array.dask.layers.values():
        if not layer.is_materialized():  # what a frame or `persist` leaves in a graph always is
            continue
        for name, tasks in _by_name(layer).items():
            if isinstance(tasks[0], Future) or hasattr(tasks[0], "shape"):
                persisted[name] = tasks
            elif _SHUFFLE.search(name) and not isinstance(tasks[0], Alias):
                shuffles.add(("arrays", name))
    return Lineage(frozenset(shuffles), persisted, array.name in persisted)


def _by_name(graph: Mapping[Key, Any]) -> Tasks:
    groups: Tasks = {}
    for key, task in graph.items():
        groups.setdefault(_name_of(key), []).append(task)
    return groups


def _name_of(key: Key) -> str:
    return str(key[0] if isinstance(key, tuple) else key)


def may_differ_in_order(a: Lineage, b: Lineage) -> bool:
    """Whether one of two arguments has been through a run of a shuffle that the other has not."""
    if a.shuffles != b.shuffles:
        return True
    only_a = {name: parts for name, parts in a.persisted.items() if name not in b.persisted}
    only_b = {name: parts for name, parts in b.persisted.items() if name not in a.persisted}
    past_a, past_b = _past_shuffles(only_a), _past_shuffles(only_b)
    if past_a and past_b:
        # Persisted apart, each would have a shuffle of its own columns, or would repeat the shared steps.
        persisted_together = past_a == past_b and any(map(_SELECTION.fullmatch, only_a | only_b))
        return not persisted_together
    # If an argument is only taken from a persisted table, the other may well have been fetched from it too.
    return bool(past_a and a.is_persisted) or bool(past_b and b.is_persisted)


def _past_shuffles(persisted: Tasks) -> set[str]:
    """Name the shuffles that some persisted collections have, or may have, been through."""
    futures = [part for parts in persisted.values() for part in parts if isinstance(part, Future)]
    if not futures:
        return {name for name in persisted if _AFTER_SHUFFLE.match(name)}
    wait(futures)  # until then, the scheduler may not have heard of them
    return set(futures[0].client.run_on_scheduler(_shuffles_behind, [future.key for future in futures]))


def _shuffles_behind(keys: list[Key], dask_scheduler: Any) -> list[str]:
    """Run on the scheduler, which remembers how each result was made in case a worker loses it.

    The search stops at other persisted results, whose order is settled.
    """
    waiting = [dask_scheduler.tasks[key] for key in keys if key in dask_scheduler.tasks]
    seen = set(waiting)
    while waiting:
        earlier = {task for task in waiting.pop().dependencies if task not in seen and not task.who_wants}
        seen |= earlier
        waiting.extend(earlier)
    # A task that reads a persisted result is named after it, and so may be named like a shuffle.
    names = {_name_of(task.key) for task in seen if not any(each.who_wants for each in task.dependencies)}
    return [name for name in names if _SHUFFLE.search(name)]
