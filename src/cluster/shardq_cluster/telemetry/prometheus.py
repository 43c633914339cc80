"""Samples in Prometheus's text format, named by OpenTelemetry's rules for it."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import accumulate

from prometheus_client import CollectorRegistry, Metric, ProcessCollector, generate_latest
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

from shardq_cluster.telemetry.instruments import (
    Counter,
    Distribution,
    Histogram,
    Instrument,
    Sample,
)

_UNIT_SUFFIXES = {"s": "_seconds", "By": "_bytes"}


def render(
    samples: Sequence[Sample], common_labels: Mapping[str, str], children: Sequence[int] = ()
) -> bytes:
    registry = CollectorRegistry()
    registry.register(_Samples(samples, common_labels))
    registry.register(_Processes(children))
    return generate_latest(registry)


def family_of(instrument: Instrument) -> Metric:
    name = instrument.name.replace(".", "_") + _UNIT_SUFFIXES.get(instrument.unit, "")
    kind = {Counter: "counter", Histogram: "histogram"}.get(type(instrument), "gauge")
    return Metric(name, instrument.description, kind)


class _Processes(Collector):
    """The usual process_* series, with this process's children added in."""

    def __init__(self, children: Sequence[int]) -> None:
        self._children = children

    def collect(self) -> Iterable[Metric]:
        added: defaultdict[str, float] = defaultdict(float)
        # Children that have ended, so that the total does not fall.
        added["process_cpu_seconds"] = os.times().children_user + os.times().children_system
        for child in self._children:
            for family in ProcessCollector(pid=partial(int, child), registry=None).collect():
                added[family.name] += family.samples[0].value
        for family in ProcessCollector(registry=None).collect():
            [own] = family.samples
            if family.name != "process_start_time_seconds":
                family.samples = [own._replace(value=own.value + added[family.name])]
            yield family


class _Samples(Collector):
    def __init__(self, samples: Sequence[Sample], common_labels: Mapping[str, str]) -> None:
        self._samples = samples
        self._common_labels = common_labels

    def collect(self) -> Iterable[Metric]:
        families: dict[Instrument, Metric] = {}
        for sample in self._samples:
            instrument = sample.instrument
            if instrument not in families:
                families[instrument] = family_of(instrument)
            family = families[instrument]
            labels = dict(zip(instrument.label_names, sample.labels, strict=True))
            for suffix, more_labels, value in _lines(sample):
                all_labels = {**self._common_labels, **labels, **more_labels}
                family.add_sample(family.name + suffix, all_labels, value)
        return families.values()


def _lines(sample: Sample) -> Iterator[tuple[str, dict[str, str], float]]:
    instrument, _, value = sample
    if isinstance(value, Distribution):
        bounds = map(floatToGoString, (*instrument.bounds, float("inf")))
        for bound, count in zip(bounds, accumulate(value.counts), strict=True):
            yield "_bucket", {"le": bound}, count
        yield "_count", {}, sum(value.counts)
        yield "_sum", {}, value.total
    else:
        yield "_total" if isinstance(instrument, Counter) else "", {}, value
