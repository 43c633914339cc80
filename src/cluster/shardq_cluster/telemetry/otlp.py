"""Hands samples to the OpenTelemetry SDK, which pushes them as the OTEL_* variables say."""

import logging
import os
import time
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from importlib.metadata import version

from opentelemetry.sdk.metrics import MeterProvider, export
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.util.instrumentation import InstrumentationScope

from shardq_cluster.telemetry.instruments import Counter, Distribution, Instrument, Sample

log = logging.getLogger(__name__)

_CUMULATIVE = export.AggregationTemporality.CUMULATIVE


def start_pushing(
    read: Callable[[], Sequence[Sample]],
    resource: Mapping[str, str],
    common_labels: Mapping[str, str],
) -> MeterProvider:
    """`read` is called on the SDK's thread. Raises ValueError for a bad setting."""
    # The variables have the last word.
    described = Resource.create(dict(resource)).merge(OTELResourceDetector().detect())
    logging.getLogger(export.PeriodicExportingMetricReader.__module__).addFilter(_in_one_line)
    reader = _Reader(read, described, common_labels)
    return MeterProvider([reader], described, shutdown_on_exit=False)


def _in_one_line(record: logging.LogRecord) -> bool:
    """Older SDKs log a traceback for each push to a collector that is away."""
    if record.exc_info:
        record.msg, record.args = "%s: %r", (record.getMessage(), record.exc_info[1])
        record.exc_info = None
    return True


def _exporter() -> export.MetricExporter:
    protocol = (
        os.environ.get("OTEL_EXPORTER_OTLP_METRICS_PROTOCOL")
        or os.environ.get("OTEL_EXPORTER_OTLP_PROTOCOL")
        or "http/protobuf"
    )
    match protocol.strip().lower():
        case "http/protobuf":
            from opentelemetry.exporter.otlp.proto.http import metric_exporter as over_http

            return over_http.OTLPMetricExporter()
        case "grpc":
            from opentelemetry.exporter.otlp.proto.grpc import metric_exporter as over_grpc

            return over_grpc.OTLPMetricExporter()
    raise ValueError(f"OTEL_EXPORTER_OTLP_PROTOCOL is {protocol!r}; use http/protobuf or grpc")


class _Reader(export.PeriodicExportingMetricReader):
    """No instrument can report a histogram counted elsewhere, and MetricProducer needs SDK 1.46."""

    def __init__(
        self,
        read: Callable[[], Sequence[Sample]],
        resource: Resource,
        common_labels: Mapping[str, str],
    ) -> None:
        self._resource = resource
        self._read = read
        self._common_labels = common_labels
        self._scope = InstrumentationScope("shardq", version("shardq"))
        self._started_at = time.time_ns()
        super().__init__(_exporter())

    def collect(self, timeout_millis: float = 10_000) -> None:  # type: ignore[misc]
        try:
            metrics = export.ResourceMetrics(self._resource, self._produce(), schema_url="")
        except Exception as error:
            # It would end the SDK's thread, and with it every later push.
            log.warning("Metrics could not be read for a push: %r", error)
        else:
            self._receive_metrics(export.MetricsData([metrics]), timeout_millis)

    def _produce(self) -> list[export.ScopeMetrics]:
        by_instrument = defaultdict(list)
        for sample in self._read():
            by_instrument[sample.instrument].append(sample)
        metrics = [
            export.Metric(each.name, each.description, each.unit, self._data(each, samples))
            for each, samples in by_instrument.items()
        ]
        return [export.ScopeMetrics(self._scope, metrics, schema_url="")]

    def _data(self, instrument: Instrument, samples: list[Sample]) -> export.DataT:
        numbers, distributions = [], []
        now = time.time_ns()
        for _, labels, value in samples:
            named = dict(zip(instrument.label_names, labels, strict=True))
            point = {**self._common_labels, **named}, self._started_at, now
            if isinstance(value, Distribution):
                buckets = value.counts, instrument.bounds
                distributions.append(
                    export.HistogramDataPoint(
                        *point, sum(value.counts), value.total, *buckets, min=None, max=None
                    )
                )
            else:
                numbers.append(export.NumberDataPoint(*point, value))
        if distributions:
            return export.Histogram(distributions, _CUMULATIVE)
        if isinstance(instrument, Counter):
            return export.Sum(numbers, _CUMULATIVE, is_monotonic=True)
        return export.Gauge(numbers)
