//! The figures of one scrape. They are read when it comes, so a server keeps no registry of live metrics.

use std::fmt;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeMetric, prometheus_text};
use prometheus_client::metrics::MetricType;
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::registry::Registry;

/// Every name gets the prefix `picket_`.
#[derive(Debug, Default)]
pub struct Page(Vec<Family>);

/// The values of one metric, which their labels tell apart.
#[derive(Debug)]
pub struct Family {
    name: &'static str,
    help: &'static str,
    kind: MetricType,
    samples: Vec<Sample>,
}

#[derive(Debug)]
struct Sample {
    labels: Vec<(&'static str, String)>,
    value: f64,
}

impl Page {
    /// Adds a metric that goes up and down.
    pub fn gauge(&mut self, name: &'static str, help: &'static str) -> &mut Family {
        self.0.push_mut(Family { name, help, kind: MetricType::Gauge, samples: Vec::new() })
    }

    /// Adds a metric that only rises. Its name gets the suffix `_total`.
    pub fn counter(&mut self, name: &'static str, help: &'static str) -> &mut Family {
        self.0.push_mut(Family { name, help, kind: MetricType::Counter, samples: Vec::new() })
    }

    pub(super) fn into_text(self) -> String {
        let mut registry = Registry::with_prefix("picket");
        registry.register_collector(Box::new(self));
        let mut text = String::new();
        prometheus_text::encode(&mut text, &registry).expect("a string takes any text");
        text
    }
}

impl Family {
    /// Gives it its only value.
    pub fn value(&mut self, value: impl Into<f64>) {
        self.labelled(&[], value);
    }

    pub fn labelled(&mut self, labels: &[(&'static str, &str)], value: impl Into<f64>) {
        let labels = labels.iter().map(|&(name, text)| (name, text.to_owned())).collect();
        self.samples.push(Sample { labels, value: value.into() });
    }
}

impl Collector for Page {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        for family in &self.0 {
            let mut samples = encoder.encode_descriptor(family.name, family.help, None, family.kind)?;
            for &Sample { ref labels, value } in &family.samples {
                let line = samples.encode_family(labels)?;
                // A count reads `2`, not `2.0`.
                let is_whole = value.fract() == 0.0;
                match family.kind {
                    MetricType::Counter if is_whole => ConstCounter::new(value as u64).encode(line)?,
                    MetricType::Counter => ConstCounter::new(value).encode(line)?,
                    _ if is_whole => ConstGauge::new(value as i64).encode(line)?,
                    _ => ConstGauge::new(value).encode(line)?,
                }
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_values_and_escaped_labels_are_as_prometheus_reads_them() {
        let mut page = Page::default();
        page.counter("calls", "Calls.").labelled(&[("name", "a\"b\\\n"), ("db", "0")], 7);
        page.gauge("skew_seconds", "Skew.").value(-0.25);
        let expected = [
            "# HELP picket_calls_total Calls.",
            "# TYPE picket_calls_total counter",
            r#"picket_calls_total{name="a\"b\\\n",db="0"} 7"#,
            "# HELP picket_skew_seconds Skew.",
            "# TYPE picket_skew_seconds gauge",
            "picket_skew_seconds -0.25",
        ];
        assert_eq!(page.into_text().lines().collect::<Vec<_>>(), expected);
    }
}
