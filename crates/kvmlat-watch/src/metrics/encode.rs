//! The metrics, in Prometheus's text format. No label's values grow with the length of the run.

use std::fmt;

use kvmlat_model::report::{Coverage, Vm};
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, NoLabelSet};
use prometheus_client::metrics::MetricType::{self, Counter, Gauge};
use prometheus_client::registry::Registry;

use crate::status::{BUCKETS_NS, Status, VmStatus};

type Labels = Vec<(&'static str, String)>;

/// The text for one scrape.
pub fn text(status: Status) -> String {
    let mut registry = Registry::default();
    registry.register_collector(Box::new(Scrape(status)));
    let mut open_metrics = String::new();
    prometheus_client::encoding::text::encode_registry(&mut open_metrics, &registry).expect("a string takes any text");
    with_counter_suffixes(&open_metrics)
}

/// OpenMetrics declares a counter without its `_total`. node_exporter and promtool read the older format, which has it.
fn with_counter_suffixes(open_metrics: &str) -> String {
    let counters = open_metrics.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.strip_suffix(" counter"));
    let mut text = open_metrics.to_owned();
    for name in counters {
        for keyword in ["HELP", "TYPE"] {
            text = text.replace(&format!("# {keyword} {name} "), &format!("# {keyword} {name}_total "));
        }
    }
    text
}

#[derive(Debug)]
struct Scrape(Status);

fn seconds(ns: i64) -> f64 {
    ns as f64 / 1e9
}

/// A name from a trace, without what would end a label's value or its line.
fn label(text: &str) -> String {
    text.replace(|c: char| c.is_control() || c == '"' || c == '\\', "_")
}

impl Scrape {
    fn vms(&self) -> impl Iterator<Item = (&Vm, &VmStatus)> {
        self.0.report.vms.iter().zip(&self.0.vms)
    }

    /// One metric, with the samples that `samples` gives for each VM.
    fn family(
        &self,
        encoder: &mut DescriptorEncoder,
        (kind, name, help): (MetricType, &str, &str),
        samples: impl Fn(&Vm, &VmStatus) -> Vec<(Labels, f64)>,
    ) -> fmt::Result {
        let name = format!("kvmlat_{name}");
        let mut family = encoder.encode_descriptor(&name, help, None, kind)?;
        for (vm, status) in self.vms() {
            for (mut labels, value) in samples(vm, status) {
                labels.insert(0, ("vm", label(&vm.name)));
                let mut sample = family.encode_family(&labels)?;
                match kind {
                    Counter => sample.encode_counter::<NoLabelSet, f64, f64>(&value, None)?,
                    _ => sample.encode_gauge(&value)?,
                }
            }
        }
        Ok(())
    }

    fn histograms(&self, encoder: &mut DescriptorEncoder) -> fmt::Result {
        let mut family = encoder.encode_descriptor(
            "kvmlat_latency_seconds",
            "The length of each delay.",
            None,
            MetricType::Histogram,
        )?;
        for (vm, status) in self.vms() {
            for vcpu in &status.vcpus {
                let labels =
                    [("vm", label(&vm.name)), ("series", vcpu.series.as_str().into()), ("vcpu", vcpu.vcpu.to_string())];
                let buckets: Vec<_> = BUCKETS_NS.map(seconds).into_iter().chain([f64::MAX]).zip(vcpu.buckets).collect();
                family.encode_family(&labels)?.encode_histogram::<NoLabelSet>(
                    vcpu.sum_ns / 1e9,
                    vcpu.count,
                    &buckets,
                    None,
                )?;
            }
        }
        Ok(())
    }
}

impl Collector for Scrape {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let encoder = &mut encoder;
        self.histograms(encoder)?;
        let one = |value: f64| vec![(Labels::new(), value)];
        let by_series = |vm: &Vm, value: fn(&kvmlat_model::report::Latency) -> f64| -> Vec<_> {
            let rows = vm.latency.iter().enumerate().filter(|(place, row)| *place == 0 || row.task.is_none());
            rows.map(|(_, row)| (vec![("series", row.series.as_str().to_owned())], value(row))).collect()
        };
        let covered = |vm: &Vm, ns: fn(&Coverage) -> i64| one(seconds(vm.coverage.as_ref().map_or(0, ns)));
        let exits = |vm: &Vm, value: fn(&kvmlat_model::report::Exit) -> f64| -> Vec<_> {
            vm.exits
                .iter()
                .map(|exit| (vec![("reason", label(&exit.reason)), ("idle", exit.idle.to_string())], value(exit)))
                .collect()
        };
        self.family(encoder, (Gauge, "latency_max_seconds", "The longest delay of the run."), |vm, _| {
            by_series(vm, |row| seconds(row.max_ns))
        })?;
        self.family(encoder, (Gauge, "threshold_seconds", "A longer delay is a spike."), |vm, _| {
            one(seconds(vm.threshold_ns))
        })?;
        self.family(encoder, (Counter, "spikes", "The spikes of the run."), |_, status| one(status.spikes as f64))?;
        self.family(
            encoder,
            (Counter, "overruns", "The periods that the headline has missed altogether."),
            |vm, _| one(vm.headline().map_or(0, |row| row.overruns) as f64),
        )?;
        self.family(encoder, (Counter, "delay_seconds", "The time in spikes, by cause."), |_, status| {
            status
                .delay_ns
                .iter()
                .map(|((kind, name), &ns)| (vec![("kind", kind.as_str().into()), ("cause", label(name))], seconds(ns)))
                .collect()
        })?;
        self.family(encoder, (Counter, "exits", "The exits, by reason."), |vm, _| exits(vm, |exit| exit.count as f64))?;
        self.family(encoder, (Counter, "exit_seconds", "The time in exits, by reason."), |vm, _| {
            exits(vm, |exit| seconds(exit.total_ns.unwrap_or(0)))
        })?;
        self.family(encoder, (Gauge, "run_seconds", "The time that should have been measured."), |vm, _| {
            covered(vm, |coverage| coverage.run_ns)
        })?;
        self.family(encoder, (Gauge, "vouched_seconds", "The part of that time that is vouched for."), |vm, _| {
            covered(vm, |coverage| coverage.vouched_ns)
        })?;
        self.family(encoder, (Gauge, "watched", "1 while the VM's events are being followed."), |_, status| {
            one(u8::from(status.is_watched).into())
        })?;
        self.family(encoder, (Gauge, "incomplete", "1 if the run so far could pass no gate."), |_, status| {
            one(u8::from(status.is_incomplete).into())
        })?;
        self.family(encoder, (Gauge, "lag_seconds", "How far the figures are behind the clock."), |_, status| {
            one(seconds(status.lag_ns))
        })
    }
}
