//! Encodes metric families from samples on each scrape, so that a deleted job leaves no stale series.

use std::convert::identity;
use std::fmt;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeGaugeValue, EncodeMetric, text};
use prometheus_client::metrics::MetricType;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::Registry;

pub type MetricLabels<'a> = Vec<(&'static str, &'a str)>;

pub struct MetricsEncoder<'e>(DescriptorEncoder<'e>);

struct ClosureCollector<F>(F);

impl<F> fmt::Debug for ClosureCollector<F> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("ClosureCollector")
    }
}

impl<F: Fn(&mut MetricsEncoder) -> fmt::Result + Send + Sync + 'static> Collector for ClosureCollector<F> {
    fn encode(&self, encoder: DescriptorEncoder) -> fmt::Result {
        self.0(&mut MetricsEncoder(encoder))
    }
}

pub fn render_metrics(write: impl Fn(&mut MetricsEncoder) -> fmt::Result + Send + Sync + 'static) -> String {
    let (mut registry, mut output) = (Registry::with_prefix("millrace"), String::new());
    registry.register_collector(Box::new(ClosureCollector(write)));
    text::encode_registry(&mut output, &registry).expect("writing to a String cannot fail");
    output
}

impl MetricsEncoder<'_> {
    pub fn encode_gauge<'a>(
        &mut self,
        name: &str,
        help: &str,
        samples: impl IntoIterator<Item = (MetricLabels<'a>, impl EncodeGaugeValue)>,
    ) -> fmt::Result {
        self.encode_family(name, help, MetricType::Gauge, samples, ConstGauge::new)
    }

    /// Samples are encoded as gauges, which get no suffix, so `name` includes `_total`. The Prometheus text
    /// format requires that in the family name, unlike OpenMetrics.
    pub fn encode_counter<'a>(
        &mut self,
        name: &str,
        help: &str,
        samples: impl IntoIterator<Item = (MetricLabels<'a>, u64)>,
    ) -> fmt::Result {
        self.encode_family(name, help, MetricType::Counter, samples, ConstGauge::new)
    }

    pub fn encode_histogram<'a>(
        &mut self,
        name: &str,
        help: &str,
        samples: impl IntoIterator<Item = (MetricLabels<'a>, Histogram)>,
    ) -> fmt::Result {
        self.encode_family(name, help, MetricType::Histogram, samples, identity)
    }

    fn encode_family<'a, V, M: EncodeMetric>(
        &mut self,
        name: &str,
        help: &str,
        metric_type: MetricType,
        samples: impl IntoIterator<Item = (MetricLabels<'a>, V)>,
        to_metric: impl Fn(V) -> M,
    ) -> fmt::Result {
        let mut family = self.0.encode_descriptor(name, help, None, metric_type)?;
        samples.into_iter().try_for_each(|(labels, value)| to_metric(value).encode(family.encode_family(&labels)?))
    }
}
