"""Random programs, with a crash after every step, against a model that replays nothing."""

import json
import random
from collections import Counter
from itertools import count

import pytest

import shardq

NAMES = "ab"


def random_tree(chance, numbers, depth=0):
    kind = chance.choice(["run", "run", "map", "signal", *["all", "any"] * (2 - depth)])
    if kind == "run":
        return kind, next(numbers)
    if kind == "map":
        return kind, [next(numbers) for _ in range(chance.randint(1, 4))]
    if kind == "signal":
        return kind, (chance.choice(NAMES), chance.choice([None, 3600]))
    return kind, [random_tree(chance, numbers, depth + 1) for _ in range(chance.randint(2, 3))]


def started(flow, queue, tree):
    kind, content = tree
    if kind == "signal":
        return flow.signal(content[0], timeout=content[1])
    if kind in ("run", "map"):
        return getattr(flow, kind)(queue, content)
    return getattr(flow, kind)(*[started(flow, queue, each) for each in content])


def modelled(tree, history, taken):
    """When it ends, with what, and the signals taken by then; or None if it has not ended."""
    kind, content = tree
    if kind in ("run", "signal"):
        subject = content if kind == "run" else content[0]
        endings = [(at, value) for at, (what, value) in enumerate(history) if what == subject]
        if len(endings) <= taken[subject]:
            return None
        return *endings[taken[subject]], taken + Counter([subject])
    if kind == "any":
        ended = filter(None, [modelled(each, history, taken) for each in content])
        return min(ended, key=lambda ending: ending[0], default=None)
    last, values = 0, []
    for each in content:
        if not (ending := modelled(("run", each) if kind == "map" else each, history, taken)):
            return None
        last, taken = max(last, ending[0]), ending[2]
        values.append(ending[1])
    return last, "failed" if "failed" in values else values, taken


def expected(program, history):
    values, taken = [], Counter()
    for tree in program:
        if not (ending := modelled(tree, history, taken)):
            break
        _, value, taken = ending
        values.append(value)
    return values


def numbers_in(trees):
    for kind, content in trees:
        if kind in ("all", "any"):
            yield from numbers_in(content)
        elif kind != "signal":
            yield from content if kind == "map" else [content]


@pytest.mark.parametrize(
    "seed", [*range(4), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(4, 40))]
)
def test_a_program_ends_as_if_it_had_never_been_interrupted(run, seed, monkeypatch):
    monkeypatch.setattr("shardq._workflows.spawning._STEPS_AT_ONCE", 2)
    chance, numbers = random.Random(seed), count()
    program = [random_tree(chance, numbers) for _ in range(4)]
    history, created, seen = [], [], []

    async def function(flow):
        seen.clear()
        token = await flow.once(chance.random)
        try:
            for tree in program:
                try:
                    seen.append(json.loads(json.dumps(await started(flow, run.steps, tree))))
                except Exception as error:
                    assert isinstance(error, shardq.StepFailed)
                    seen.append("failed")
        finally:
            await flow.run(run.steps, "last")
        return token

    run.deploy(function)
    while (task := run.get()).state != "done":
        assert not task.last_error
        if task.state == "pending":
            run.wake(crash=True)
            if chance.random() < 0.5:
                run.deploy(function)
            run.wake()
            continue
        # It is parked, so it must have got as far as the model: no wake was missed.
        assert seen == expected(program, history)
        if run.open_steps() and chance.random() < 0.7:
            name = chance.choice(sorted(run.held))
            number, fail = json.loads(run.held[name].payload), chance.random() < 0.15
            assert number != "last" or len(seen) == len(program)
            fail &= number != "last"
            created.append(number)
            history.append((number, "failed" if fail else f"result {number}"))
            run.end(name.partition(":")[0], json.dumps(history[-1][1]).encode(), fail)
        else:
            history.append((chance.choice(NAMES), len(history)))
            run.signal(*history[-1])
    assert seen == expected(program, history) and len(seen) == len(program)
    created += [json.loads(step.payload) for step in run.open_steps().values()]
    assert Counter(created) == Counter([*numbers_in(program), "last"])
    assert [step.result for step in run.record() if step.kind == "value"] == [task.result]
