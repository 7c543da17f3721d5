//! Turns simulated time, nanoseconds from the start of the recording, into what each clock shows.

use tracedat::write::{FileOption, TimeSample};

use crate::SECOND;

/// The start of every recording on the host's trace clock.
pub const START_NS: i64 = 1000 * SECOND;
/// The frequency of the simulated TSC.
pub const TSC_KHZ: u64 = 2_918_400;

const SHIFT: u32 = 31;
const MULT: u32 = ((1_000_000 << SHIFT) / TSC_KHZ) as u32;
const RATE_BITS: u32 = 60;
/// CLOCK_MONOTONIC starts some time after the TSC does.
const HOST_BOOT_NS: i64 = 14 * SECOND + 271_828_182;

/// The clock that stamps events.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum TraceClock {
    /// The TSC, with the factor that makes nanoseconds of it. Guests are aligned by KVM's TSC offset.
    Tsc2Nsec,
    /// The TSC, and no word of its frequency.
    RawCycles,
    /// Nanoseconds. Guests are aligned by measurement, as with trace-cmd's ptp protocol.
    Local,
}

/// The clocks of the host or of one guest.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Clocks {
    kind: TraceClock,
    /// Cycles per nanosecond, in fixed point.
    rate: u128,
    /// When this machine's clocks stood at zero, on the host's trace clock.
    zero_ns: i64,
    zero_cycles: i64,
    boot_ns: i64,
    error_ns: i64,
}

impl Clocks {
    pub fn host(kind: TraceClock) -> Self {
        // MULT is rounded, so under it the rate is its exact inverse, and timestamps convert back to the nanosecond.
        let rate = match kind {
            TraceClock::Tsc2Nsec => (1 << (RATE_BITS + SHIFT)) / u128::from(MULT),
            _ => (u128::from(TSC_KHZ) << RATE_BITS) / 1_000_000,
        };
        Self { kind, rate, zero_ns: 0, zero_cycles: 0, boot_ns: HOST_BOOT_NS, error_ns: 0 }
    }

    pub fn guest(self, index: usize, error_ns: i64) -> Self {
        let zero_ns = 600 * SECOND + 314_159_265 * (index as i64 % 1000 + 1);
        Self { zero_ns, zero_cycles: self.cycles(zero_ns), boot_ns: zero_ns + 2 * SECOND + 577_215, error_ns, ..self }
    }

    pub fn name(&self) -> &'static str {
        if self.kind == TraceClock::Local { "local" } else { "x86-tsc" }
    }

    /// A length of time in cycles.
    pub fn cycles(&self, ns: i64) -> i64 {
        ((i128::from(ns) * self.rate as i128) >> RATE_BITS) as i64
    }

    pub fn tsc(&self, time: i64) -> i64 {
        self.cycles(START_NS + time) + 1 - self.zero_cycles
    }

    pub fn monotonic(&self, time: i64) -> i64 {
        START_NS + time - self.boot_ns
    }

    /// The raw timestamp of an event.
    pub fn stamp(&self, time: i64) -> u64 {
        let time = time + self.error_ns;
        (if self.kind == TraceClock::Local { START_NS + time - self.zero_ns } else { self.tsc(time) }) as u64
    }

    pub fn tsc2nsec(&self) -> Option<FileOption> {
        (self.kind == TraceClock::Tsc2Nsec).then_some(FileOption::Tsc2Nsec { mult: MULT, shift: SHIFT })
    }

    /// As trace-cmd takes them: one sample before the recording and one after.
    pub fn time_shift(&self, peer_id: u64, cpus: usize, duration: i64) -> FileOption {
        let interpolated = self.kind == TraceClock::Local;
        let offset = if interpolated { self.zero_ns } else { self.zero_cycles };
        let samples = [-SECOND, duration + SECOND].map(|time| TimeSample::new(self.stamp(time) as i64, offset));
        FileOption::TimeShift { peer_id, interpolated, cpus: vec![samples.to_vec(); cpus] }
    }
}
