//! Makes a long perf.data of a short one, by repeating its samples with later times.

use std::fs::File;
use std::io::{BufWriter, Read, Write};
use std::path::Path;

use anyhow::{Context, Result};

/// What `perf kvm stat record` wrote in the emulated lab.
const SHORT: &str = "fixtures/perf/stat.data.xz";

/// Places in the file's header.
const ATTRIBUTES_AT: usize = 24;
const DATA_AT: usize = 40;
const DATA_SIZE_AT: usize = 48;
const FEATURE_BITS: std::ops::Range<usize> = 72..104;
/// The place of `sample_type` in an event's description, and its bits for the fields that come before the time.
const SAMPLE_TYPE_AT: usize = 24;
const BEFORE_TIME: u64 = 1 << 16 | 1 << 1 | 1;

const SAMPLE: u32 = 9;
/// A whole record of the type `FINISHED_ROUND`, after which perf may hand on what it has sorted.
const END_OF_ROUND: [u8; 8] = [68, 0, 0, 0, 0, 0, 8, 0];

fn word(bytes: &[u8], at: usize) -> u64 {
    u64::from_le_bytes(bytes[at..at + 8].try_into().expect("eight bytes"))
}

fn add_to_word(bytes: &mut [u8], at: usize, more: u64) {
    let sum = word(bytes, at) + more;
    bytes[at..at + 8].copy_from_slice(&sum.to_le_bytes());
}

/// Writes a file of at least `events` samples.
pub fn make(path: &Path, events: usize) -> Result<()> {
    let mut short = Vec::new();
    lzma_rust2::XzReader::new(File::open(SHORT)?, false).read_to_end(&mut short)?;
    let sample_type = word(&short, word(&short, ATTRIBUTES_AT) as usize + SAMPLE_TYPE_AT);
    let time_at = 8 + 8 * (sample_type & BEFORE_TIME).count_ones() as usize;
    let data_start = word(&short, DATA_AT) as usize;
    let data_end = data_start + word(&short, DATA_SIZE_AT) as usize;

    let mut round = Vec::new();
    let mut times_at = Vec::new();
    let mut rest = &short[data_start..data_end];
    while let [a, b, c, d, _, _, low, high, ..] = *rest {
        let (record, after) = rest.split_at(u16::from_le_bytes([low, high]).into());
        if u32::from_le_bytes([a, b, c, d]) == SAMPLE {
            times_at.push(round.len() + time_at);
            round.extend_from_slice(record);
        }
        rest = after;
    }
    round.extend_from_slice(&END_OF_ROUND);
    let times = || times_at.iter().map(|&at| word(&round, at));
    let (first, last) = times().min().zip(times().max()).context("the short file has no samples")?;
    let repeats = events.div_ceil(times_at.len());

    // The features follow the data, and begin with a table of their places.
    let added = (repeats * round.len()) as u64;
    add_to_word(&mut short, DATA_SIZE_AT, added);
    let features: u32 = short[FEATURE_BITS].iter().map(|byte| byte.count_ones()).sum();
    for feature in 0..features as usize {
        add_to_word(&mut short, data_end + 16 * feature, added);
    }
    let mut out = BufWriter::new(File::create(path)?);
    out.write_all(&short[..data_end])?;
    for _ in 0..repeats {
        for &at in &times_at {
            add_to_word(&mut round, at, last - first + 1_000);
        }
        out.write_all(&round)?;
    }
    out.write_all(&short[data_end..])?;
    Ok(out.flush()?)
}
