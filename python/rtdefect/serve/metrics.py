"""Prometheus metrics, read off the stations when they are scraped."""

from collections.abc import Iterator, Sequence

from prometheus_client import CollectorRegistry, Histogram, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from rtdefect.runtime.classes import NOT_INSPECTED_CODE, NOT_INSPECTED_LABEL
from rtdefect.serve.registers import FAULT_BITS
from rtdefect.serve.station import Station
from rtdefect.text import printable

_BUCKETS_S = (0.0002, 0.0005, 0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.5, 2)


class Metrics(Collector):
    def __init__(self, stations: Sequence[Station]) -> None:
        self._stations = stations
        self.registry = CollectorRegistry()
        self.registry.register(self)
        ProcessCollector(registry=self.registry)
        self.request_seconds = Histogram(
            "rtdefect_request_seconds", "From body to verdicts.", ["model"], registry=self.registry, buckets=_BUCKETS_S
        )

    def collect(self) -> Iterator[Metric]:
        def counter(name: str, description: str, *labels: str) -> CounterMetricFamily:
            return CounterMetricFamily(f"rtdefect_{name}", description, labels=["model", *labels])

        def gauge(name: str, description: str, *labels: str) -> GaugeMetricFamily:
            return GaugeMetricFamily(f"rtdefect_{name}", description, labels=["model", *labels])

        verdicts = counter("verdicts", "Frames, defects and spans, by answer.", "code", "label")
        events = counter("line_events", "Defects, spans and alarms on the line.", "kind", "label")
        rows = counter("rows_not_inspected", "Rows of the line that were not inspected.")
        beats = counter("heartbeats", "Stops when inference stops.")
        reloads = counter("reloads", "Swaps of the engine.", "outcome")
        queue = gauge("queued_frames", "Frames that wait for the engine.")
        faults = gauge("fault", "1 while the fault stands.", "fault")
        engines = gauge("engine_info", "The engine in charge.", "id", "backend", "precision")
        for station in self._stations:
            name, engine, standing = printable(station.name), station.engine, station.faults
            labels = {**engine.classes.labels_by_code, NOT_INSPECTED_CODE: NOT_INSPECTED_LABEL}
            for code in sorted(labels.keys() | station.counts.keys()):
                verdicts.add_metric([name, str(code), printable(labels.get(code, ""))], station.counts[code])
            for (kind, label), count in station.event_counts.items():
                events.add_metric([name, kind, printable(label)], count)
            for outcome in ("done", "failed"):
                reloads.add_metric([name, outcome], station.reloads[outcome])
            for fault in FAULT_BITS:
                faults.add_metric([name, fault], fault in standing)
            rows.add_metric([name], station.rows_not_inspected)
            beats.add_metric([name], station.beats)
            queue.add_metric([name], engine.batcher.waiting)
            engines.add_metric([name, engine.opened.id, engine.program.backend, engine.program.precision], 1)
        yield from (verdicts, events, rows, beats, reloads, queue, faults, engines)
