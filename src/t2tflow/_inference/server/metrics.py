"""The server's Prometheus metrics. No label holds anything that a client chose."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from t2tflow._inference.predictions import Flag

_LATENCY_BUCKETS_SECONDS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60)


class Metrics:
    """The counters, gauges and histograms of one server, in a registry of their own."""

    def __init__(self) -> None:
        registry = self.registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self.requests = Counter(
            "t2tflow_requests", "Requests for predictions, by status.", ["code"], registry=registry
        )
        self.seconds = Histogram(
            "t2tflow_request_seconds",
            "Latency of prediction requests.",
            buckets=_LATENCY_BUCKETS_SECONDS,
            registry=registry,
        )
        self.batch_size = Histogram(
            "t2tflow_batch_size",
            "Inputs that went to the model together.",
            buckets=[1 << power for power in range(8)],
            registry=registry,
        )
        self.truncated = Counter(
            "t2tflow_cut_answers", "Predictions that reached the length limit.", registry=registry
        )
        self.flagged = Counter(
            "t2tflow_prediction_warnings",
            "Predictions that carry a warning, by its kind.",
            ["kind"],
            registry=registry,
        )
        for flag in Flag:
            self.flagged.labels(flag.name.lower())
        self.queued = Gauge(
            "t2tflow_queued_inputs", "Inputs waiting in the queues.", registry=registry
        )
        self.version = Gauge(
            "t2tflow_model_version", "The version being served.", registry=registry
        )
        self.skipped_versions = Counter(
            "t2tflow_versions_passed_over", "Versions that did not load.", registry=registry
        )
