"""`make bench ARGS="..."`. docs/performance.md has the figures and what they mean."""

import argparse
import inspect
import sys

from benchmarks import features, scale, tenants
from benchmarks.celery_brokers import celery
from benchmarks.deliverable import deliverable
from benchmarks.history import history
from benchmarks.large import large
from benchmarks.output import output
from benchmarks.protections import protections
from benchmarks.race import race
from benchmarks.round_trips import round_trips
from benchmarks.serve import serve
from benchmarks.stage import Stage
from benchmarks.typescript import typescript

SCENARIOS = [
    race,
    round_trips,
    protections,
    celery,
    typescript,
    scale.backlog,
    scale.spike,
    scale.steady,
    scale.shards,
    scale.subscribers,
    features.limits,
    features.queues,
    history,
    deliverable,
    large,
    serve,
    output,
    features.deletion,
    features.waiters,
    features.metrics,
    tenants.tenants,
    *tenants.SCENARIOS,
    tenants.tenant_baseline,
]

parser = argparse.ArgumentParser(prog="python -m benchmarks", description="Default: race.")
commands = parser.add_subparsers(required=True)
for scenario in SCENARIOS:
    command = commands.add_parser(scenario.__name__, help=scenario.__doc__)
    command.set_defaults(scenario=scenario)
    for name, option in list(inspect.signature(scenario).parameters.items())[1:]:
        kind = (
            {"action": "store_true"} if option.default is False else {"type": type(option.default)}
        )
        command.add_argument(f"--{name.replace('_', '-')}", default=option.default, **kind)
options = vars(parser.parse_args(sys.argv[1:] or ["race"]))
with Stage() as stage:
    options.pop("scenario")(stage, **options)
