//! Findings on the files that a recording lacks.

use kvmlat_engine::Options;
use kvmlat_model::finding::{Finding, Findings, HostBeside, RecordCommand};
use kvmlat_model::report::{Series, Severity};

use crate::recording::{Recording, host_beside};

pub(super) fn check(recording: &Recording, options: &Options, record: &RecordCommand, findings: &mut Findings) {
    // A guest that was recorded must be there, unless the user asks for what the host shows alone.
    let is_needed = !options.chosen_series().is_some_and(Series::is_hosts);
    let severity = if is_needed { Severity::Severe } else { Severity::Warning };
    for guest in recording.missing_guests() {
        let finding = Finding::GuestMissing { name: guest.name.clone(), why: guest.why.clone(), is_needed };
        if options.guest.is_some() && !guest.name.is_empty() {
            findings.add_for(&guest.name, severity, finding);
        } else {
            findings.add(severity, finding);
        }
    }
    for path in &recording.empty {
        findings.add(severity, Finding::EmptyTrace { path: path.clone() });
    }
    if recording.host().is_none() {
        let host = match recording.guests().iter().find(|file| file.meta().time_shift.is_some()) {
            Some(paired) => host_beside(paired).map_or(HostBeside::Elsewhere, HostBeside::Found),
            None => HostBeside::NeverRecorded,
        };
        // Without the host's file a gate misses the stalls, which only a chosen series makes it leave out.
        let is_lost = recording.is_meant_whole && host == HostBeside::Elsewhere && options.chosen_series().is_none();
        let severity = if is_lost { Severity::Severe } else { Severity::Warning };
        findings.add(severity, Finding::NoHostTrace { host, record: record.clone() });
    }
}
