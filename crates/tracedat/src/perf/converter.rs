//! Takes perf's records one by one, and writes the trace.dat.

use std::io;
use std::path::Path;

use super::attributes::Attributes;
use super::formats::TracingData;
use super::rounds::{Entry, Rounds};
use crate::bytes::Endian::Little;
use crate::bytes::{lossy, until_nul};
use crate::error::{Damage, ErrorKind, Fault};
use crate::write::{Compression, FileOption, Settings, Writer};
use crate::{TraceFile, limits};

const LOST: u32 = 2;
const COMM: u32 = 3;
const THROTTLE: u32 = 5;
const SAMPLE: u32 = 9;
const LOST_SAMPLES: u32 = 13;
const HEADER_ATTR: u32 = 64;
const FINISHED_ROUND: u32 = 68;
const HEADER_FEATURE: u32 = 80;

pub(super) const FEATURE_TRACING_DATA: u64 = 1;
/// The host's name, its kernel's release and its architecture.
pub(super) const FEATURES_OF_UNAME: [u64; 3] = [3, 4, 6];

/// What is longer would not fit a sub-buffer. Only a text at an event's end can make it so.
const LONGEST_PAYLOAD: usize = 4_000;
const TIME_LIMIT: u64 = 1 << 62;

/// The times of a CPU's latest sample in the file, and of the latest that was written.
#[derive(Debug, Clone, Copy, Default)]
struct CpuTimes {
    read: u64,
    written: u64,
}

#[derive(Default)]
pub(super) struct Converter {
    pub attributes: Attributes,
    /// Absent until the formats have come.
    writer: Option<Writer>,
    rounds: Rounds,
    cpus: Vec<CpuTimes>,
    uname: [Option<String>; 3],
    tasks: Vec<(i32, String)>,
    /// The losses that the kernel announced as it went on, and those that perf read from it at the end.
    lost_on_the_way: u64,
    lost_in_all: u64,
    damage: Option<Damage>,
}

impl Converter {
    /// Takes the formats, or what the file says of its machine.
    pub fn feature(&mut self, feature: u64, bytes: &[u8]) -> Result<(), Fault> {
        if let Some(place) = FEATURES_OF_UNAME.iter().position(|&own| own == feature) {
            let text = lossy(until_nul(bytes.get(4..).unwrap_or_default()));
            self.uname[place] = text.split_whitespace().next().map(|word| word.chars().take(64).collect());
        } else if feature == FEATURE_TRACING_DATA && self.writer.is_none() {
            let data =
                TracingData::parse(bytes).ok_or_else(|| Fault::corrupt("the formats of its events are damaged"))?;
            let settings =
                Settings { compression: Compression::None, long_size: data.long_size, ..Settings::default() };
            let writer = self.writer.insert(Writer::new(settings).map_err(Fault::temporary_file)?);
            for (system, text) in data.formats {
                writer.declare_text(&system, text);
            }
        }
        Ok(())
    }

    /// Takes a record that begins at about `offset` in the file.
    #[inline]
    pub fn record(&mut self, kind: u32, body: &[u8], offset: u64) -> Result<(), Fault> {
        match kind {
            SAMPLE => self.sample(body).unwrap_or_else(|| self.note_damage(offset, "a sample cannot be read")),
            LOST => {
                let count = Little.u64(body, 8);
                self.lost_on_the_way = self.lost_on_the_way.saturating_add(count.unwrap_or(0));
                self.loss(body, Little.u64(body, 0), 16, count, offset);
            }
            THROTTLE => {
                let id = Little.u64(body, 8);
                if id.and_then(|id| self.attributes.with_id(id)).is_some_and(|event| event.is_tracepoint) {
                    self.loss(body, id, 24, None, offset);
                }
            }
            LOST_SAMPLES => self.lost_in_all = self.lost_in_all.saturating_add(Little.u64(body, 0).unwrap_or(0)),
            COMM if self.tasks.len() < limits::TEXT_NAMES => {
                let name = until_nul(body.get(8..).unwrap_or_default());
                self.tasks.extend(Little.u32(body, 4).map(|tid| (tid as i32, lossy(&name[..name.len().min(16)]))));
            }
            HEADER_ATTR => {
                let parts = Little.u32(body, 4).and_then(|size| body.split_at_checked(size as usize));
                let (description, ids) =
                    parts.ok_or_else(|| Fault::corrupt("the description of an event is damaged"))?;
                self.attributes.add(description, ids)?;
            }
            HEADER_FEATURE if let Some(feature) = Little.u64(body, 0) => self.feature(feature, &body[8..])?,
            FINISHED_ROUND => {
                let until = self.rounds.end_round();
                self.write(until)?;
            }
            _ => {}
        }
        if self.rounds.is_full() { self.write(u64::MAX) } else { Ok(()) }
    }

    #[inline]
    fn sample(&mut self, body: &[u8]) -> Option<()> {
        let event = self.attributes.of_sample(body)?;
        if !event.is_tracepoint {
            return Some(());
        }
        // Every event starts with eight bytes of common fields.
        let sample = event.sample(body).filter(|sample| sample.payload.len() >= 8 && sample.ts < TIME_LIMIT)?;
        self.times_of(sample.cpu)?.read = sample.ts;
        let payload = &sample.payload[..sample.payload.len().min(LONGEST_PAYLOAD)];
        self.rounds.add(sample.ts, sample.cpu, Entry::Event(payload));
        Some(())
    }

    /// A loss lies between the CPU's latest sample and its next.
    fn loss(&mut self, body: &[u8], id: Option<u64>, own_bytes: usize, count: Option<u64>, offset: u64) {
        let cpu = id.and_then(|id| self.attributes.with_id(id)?.cpu_in_trailer(body, own_bytes));
        match cpu.and_then(|cpu| Some((cpu, self.times_of(cpu)?.read))) {
            Some((cpu, ts)) => self.rounds.add(ts, cpu, Entry::Loss(count)),
            None => self.note_damage(offset, "events were lost on a CPU that perf does not name"),
        }
    }

    #[inline]
    fn times_of(&mut self, cpu: u32) -> Option<&mut CpuTimes> {
        let cpu = cpu as usize;
        if (self.cpus.len()..limits::CPUS).contains(&cpu) {
            self.cpus.resize(cpu + 1, CpuTimes::default());
        }
        self.cpus.get_mut(cpu)
    }

    /// Only the first damage is listed.
    pub fn note_damage(&mut self, offset: u64, what: &str) {
        self.damage.get_or_insert_with(|| Damage::in_headers(offset, what));
    }

    fn write(&mut self, until: u64) -> Result<(), Fault> {
        let write_one = |ts: u64, cpu: u32, entry: Entry<'_>| {
            let writer = self.writer.as_mut().ok_or_else(lacks_formats)?;
            let written = &mut self.cpus[cpu as usize].written;
            let result = match entry {
                Entry::Loss(count) => writer.lost(cpu, count),
                // Its place in the trace has been passed, so it is as good as lost.
                Entry::Event(_) if ts + limits::LARGEST_STEP_BACK < *written => writer.lost(cpu, Some(1)),
                Entry::Event(payload) => {
                    *written = ts.max(*written);
                    writer.record(cpu, *written, payload)
                }
            };
            result.map_err(Fault::temporary_file)
        };
        self.rounds.release(until, write_one)
    }

    pub fn finish(mut self, path: &Path) -> Result<TraceFile, Fault> {
        if !self.attributes.has_tracepoints() {
            let remedy = "Record with `perf record -a -e 'kvm:*' -e 'sched:*'` or `perf kvm stat record -a`";
            return Err(Fault::new(ErrorKind::NotATrace, "it is a perf.data without tracepoints", remedy));
        }
        self.write(u64::MAX)?;
        let mut writer = self.writer.ok_or_else(lacks_formats)?;
        for (tid, name) in &self.tasks {
            writer.task(*tid, name);
        }
        if let [Some(host), Some(release), Some(machine)] = &self.uname {
            writer.option(FileOption::Uname(format!("Linux {host} {release} {machine}")));
        }
        let write_out = || -> io::Result<_> {
            let mut dat = tempfile::tempfile()?;
            writer.finish(&mut dat)?;
            Ok(dat)
        };
        let mut file = TraceFile::from_dat(path, write_out().map_err(Fault::temporary_file)?)?;
        file.meta.is_split = false;
        file.meta.overruns = self.lost_on_the_way;
        // The kernel announces a loss with the next sample that fits, so it never announces the last one.
        file.meta.unplaced_losses = self.lost_in_all.saturating_sub(self.lost_on_the_way);
        file.layout.damage.extend(self.damage);
        Ok(file)
    }
}

fn lacks_formats() -> Fault {
    Fault::corrupt("it lacks the formats of its events")
}
