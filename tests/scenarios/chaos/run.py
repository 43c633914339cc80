"""One run: load and faults for a while, then rest, with everything recorded."""

import time
from contextlib import ExitStack, closing
from random import Random

from tests.scenarios.chaos import load, observe, queues
from tests.scenarios.chaos.calm import LONGEST_WAIT, stay_calm
from tests.scenarios.chaos.client import Client, span
from tests.scenarios.chaos.faults import FAULTS
from tests.scenarios.chaos.features import ALL_QUEUES, BY_QUEUE, FEATURES
from tests.scenarios.chaos.history import SECOND, Recorder
from tests.scenarios.chaos.stage import Stage

_USUAL_SETTINGS = {
    "max_attempts": 0,
    "min_backoff": span(SECOND // 10),
    "max_backoff": span(SECOND // 2),
    "retention": span(queues.YEAR),
}


def run(
    folder,
    rounds,
    kinds,
    seed,
    future_tasks,
    report=lambda line: None,
    longest_wait=LONGEST_WAIT,
    stage_type=Stage,
    typescript=False,
):
    """Applies `rounds` of faults, of these `kinds`. Leaves the logs in `folder`, and returns that
    of the history."""
    history = folder / "history"
    history.mkdir(parents=True)
    with closing(Recorder(history)) as recorder, ExitStack() as resources:
        stage = resources.enter_context(stage_type(folder, recorder, seed, kinds, typescript))

        def new_client(name):
            client = Client(stage.routers, recorder, Random(f"{seed}{name}"))
            return resources.enter_context(closing(client))

        client = new_client("conductor")
        prepare(stage.cluster.api, client, future_tasks)
        producers = [producer for feature in FEATURES for producer in feature.producers]
        with observe.watching_owners(stage, recorder):
            with load.Load(producers, new_client), stage.typescript_producer():
                _do_harm(stage, client, rounds, Random(f"{seed}harm"), report, longest_wait)
            calm = recorder.begin("calm", [{}])
            observe.record_the_end(stage, client)
            recorder.end(calm, [{}])
        _note_crashes(stage)
        for node in stage.nodes:
            if "Traceback" in node.output():
                recorder.note("surprise", what=f"{node.log.name} has a traceback")
    return history


def prepare(api, client, future_tasks):
    for queue in ALL_QUEUES:
        own = BY_QUEUE[queue].queues[queue] if queue in BY_QUEUE else {}
        api.configure(queue, **_USUAL_SETTINGS | own)
    for start in range(0, future_tasks, 1000):
        batch = load.new_tasks(queues.FUTURE, start, 1000, queues.YEAR)
        load.insist(lambda batch=batch: client.enqueue(batch))
    for feature in FEATURES:
        feature.prepare(api, client)


def _do_harm(stage, client, rounds, random, report, longest_wait):
    together = None
    for number, together in enumerate(rounds, 1):

        def say(what, number=number):
            report(f"{time.strftime('%X')} round {number}: {what}")

        if together:
            _apply(stage, together, random, say)
        else:
            say("calm")
            stay_calm(stage, client, longest_wait)
    if together:
        stay_calm(stage, client, longest_wait)


def _apply(stage, together, random, say):
    time.sleep(random.uniform(0.3, 1.2))
    stage.look_for_serving_brokers()
    with ExitStack() as harm:
        for name in together:
            subject = harm.enter_context(FAULTS[name](stage, random))
            stage.recorder.note("fault", name=name, subject=subject)
            say(f"{name} ({subject})")
            time.sleep(random.uniform(0, 0.15))
        # Some faults end before a standby takes over, and some after.
        time.sleep(random.choice([0.2, 0.5, 1, 3.5]))
    _note_crashes(stage)


def _note_crashes(stage):
    for node in stage.nodes:
        if not node.running:
            stage.restart_refused()
        if not node.running:
            stage.recorder.note("surprise", what=f"{node.log.stem} stopped by itself")
            node.start()
