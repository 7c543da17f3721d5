//! Owners, advice and findings in words.

use std::fmt::Display;

use kvmlat_model::cause::{Kind, Label};
use kvmlat_model::report::{Advice, Cause, Part, Severity, Split, Vcpu, Vm};
use kvmlat_units::duration;

const MOST_CANDIDATES: usize = 4;
const MOST_SPLITS: usize = 4;

/// The detail of an owner that took `ns`. It is only the largest of the splits, and must not be read
/// as the reason for all of that time unless it has most of it.
pub fn main_detail(detail: Option<&Label>, splits: &[Split], ns: i64) -> Option<String> {
    let mostly = splits.first().is_none_or(|largest| largest.ns > ns / 2);
    detail.map(|detail| if mostly { detail.to_string() } else { format!("partly {detail}") })
}

/// A part's owner in words.
pub fn owner(part: &Part) -> String {
    part.kind.describe(&part.name, main_detail(part.detail.as_ref(), &part.splits, part.ns).as_deref())
}

/// A cause in words.
pub fn cause(cause: &Cause) -> String {
    cause.kind.describe(&cause.name, main_detail(cause.detail.as_ref(), &cause.splits, cause.total_ns).as_deref())
}

/// An owner whose kind goes without saying: its name, and what is known beyond that.
pub fn terse(name: impl Display, detail: Option<impl Display>, sender: Option<&str>) -> String {
    let mut text = name.to_string();
    text.extend(detail.map(|detail| format!(": {detail}")));
    text.extend(sender.map(|sender| format!(", sent by {sender}")));
    text
}

/// The remarks that there are, as one.
pub fn joined(remarks: impl IntoIterator<Item = Option<String>>) -> Option<String> {
    let remarks: Vec<_> = remarks.into_iter().flatten().collect();
    (!remarks.is_empty()).then(|| remarks.join("; "))
}

/// The largest splits as one remark.
pub fn splits(splits: &[Split]) -> Option<String> {
    let split = |split: &Split| {
        format!("{} {}", split.detail.clone().map_or("the rest".into(), String::from), duration(split.ns))
    };
    let (named, rest): (Vec<_>, Vec<_>) = splits.iter().take(MOST_SPLITS).partition(|split| split.detail.is_some());
    joined(named.into_iter().chain(rest).map(|one| Some(split(one))))
}

/// Lines for the splits of a part that matters, unless one of them is nearly all of it.
pub fn notable_splits(splits: &[Split], ns: i64, whole: i64) -> Vec<String> {
    if ns < whole / 10 || splits.first().is_none_or(|first| first.detail.is_none() || first.ns > ns - ns / 20) {
        return Vec::new();
    }
    let line = |split: &Split| {
        format!("- {}: {}", split.detail.clone().map_or("the rest".into(), String::from), duration(split.ns))
    };
    splits.iter().filter(|split| split.ns >= ns / 50).take(4).map(line).collect()
}

/// The advice that answers `part`, preferring one for the same detail.
pub fn advice_for<'a>(vm: &'a Vm, part: &Part) -> Option<&'a Advice> {
    let is_exit = |kind| matches!(kind, Kind::Exit | Kind::Userspace);
    let is_same_exit = |advice: &Advice| is_exit(advice.kind) && is_exit(part.kind) && advice.name == part.name;
    let fitting = || vm.advice.iter().filter(|advice| advice.identity() == part.identity() || is_same_exit(advice));
    fitting().find(|advice| advice.detail == part.detail).or_else(|| fitting().next())
}

/// The labelled statements of one piece of advice to `vm`.
pub fn statements(vm: &Vm, advice: &Advice) -> Vec<(&'static str, String)> {
    // Beside the host's own account, an estimate may be of either series.
    let worst = if vm.host_view.is_none() { vm.headline().map(|series| series.max_ns) } else { None };
    let noun = vm.headline().map_or("tick", |headline| headline.series.facts().short_noun);
    let gain = advice.worst_without_ns.map(|ns| match worst {
        Some(worst) if ns > vm.threshold_ns.max(worst - worst / 20) => {
            format!("This removes that delay, but other causes keep the worst {noun} near {}.", duration(ns))
        }
        _ => format!("Without this cause, the worst {noun} would be about {}.", duration(ns)),
    });
    let mut lines = vec![
        ("Evidence", Some(advice.evidence.clone())),
        ("Change", Some(advice.change.clone())),
        ("Now", advice.current.clone()),
        ("Cost", advice.cost.clone()),
        ("Gain", gain),
    ];
    let unconfirmed = advice.candidates.iter().take(MOST_CANDIDATES);
    lines.extend(unconfirmed.map(|guess| ("Perhaps", Some(format!("{}. To check: {}", guess.title, guess.check)))));
    lines.into_iter().filter_map(|(label, text)| Some((label, text.filter(|text| !text.is_empty())?))).collect()
}

/// A vCPU's priority as `chrt` and `nice` would put it.
pub fn priority(vcpu: &Vcpu) -> Option<String> {
    vcpu.priority.map(|prio| match prio {
        ..0 => "deadline".into(),
        0..100 => format!("real-time {}", 99 - prio),
        120 => "normal".into(),
        _ => format!("nice {}", prio - 120),
    })
}

/// The word that introduces a finding.
pub fn severity(severity: Severity) -> &'static str {
    match severity {
        Severity::Note => "Note",
        Severity::Warning => "Warning",
        Severity::Severe => "Incomplete",
    }
}

#[cfg(test)]
mod tests {
    use kvmlat_model::report::Latency;

    use super::*;

    #[test]
    fn other_causes_are_blamed_only_for_a_spike_that_stays() {
        let blames = |(max_ns, without)| {
            let vm =
                Vm { threshold_ns: 50_000, latency: vec![Latency { max_ns, ..Latency::default() }], ..Vm::default() };
            let statements = statements(&vm, &Advice { worst_without_ns: Some(without), ..Advice::default() });
            statements.iter().any(|(_, text)| text.contains("other causes"))
        };
        assert_eq!([(400_000, 399_000), (400_000, 150_000), (51_000, 50_000)].map(blames), [true, false, false]);
    }

    #[test]
    fn a_detail_stands_for_a_part_only_if_it_has_most_of_it() {
        let named = |ns| {
            let (name, detail) = ("HLT".into(), Some(Label::from("wake-up")));
            let splits = vec![Split { detail: detail.clone(), ns }];
            owner(&Part { kind: Kind::HaltWakeup, name, detail, ns: 100, splits, ..Part::default() })
        };
        assert_eq!([51, 40].map(named), ["a late wake from HLT (wake-up)", "a late wake from HLT (partly wake-up)"]);
    }
}
