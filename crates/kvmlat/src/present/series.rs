//! The words for the delays of each series. A stall has no deadline, and neither it nor a cycle is "late".

use kvmlat_model::report::{Part, Series, Spike, Vm};
use kvmlat_units::{duration, instant};

/// The series of a VM's headline.
pub fn of(vm: &Vm) -> Series {
    vm.headline().map(|headline| headline.series).unwrap_or_default()
}

/// Its delays, as a heading: `Ticks`, `Stalls`.
pub fn heading(series: Series) -> String {
    let (first, rest) = series.facts().short_noun.split_at(1);
    format!("{}{rest}s", first.to_uppercase())
}

/// The size of one delay: `80 µs late` or `80 µs long`.
pub fn size(series: Series, ns: i64) -> String {
    format!("{} {}", duration(ns), if series.facts().is_lateness { "late" } else { "long" })
}

/// A sentence on where and when a spike happened.
pub fn place(series: Series, spike: &Spike) -> String {
    let began = series.facts().began;
    let host = spike.host_cpu.map(|cpu| format!(", host CPU {cpu}")).unwrap_or_default();
    let edge = if spike.at_edge { ", near an end of the recording" } else { "" };
    format!("It {began} at {} s on vCPU {}{host}{edge}.", instant(spike.due_ns), spike.vcpu)
}

/// The part that a spike goes by: its largest, leaving aside a cycle's own work unless that is all.
pub fn largest_loss(spike: &Spike) -> Option<&Part> {
    spike.parts.iter().find(|part| !part.name.is_own_work()).or(spike.parts.first())
}
