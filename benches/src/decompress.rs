//! The floor: read each chunk of events and decompress it, on one thread, with the zstd that kvmlat uses.

use std::fs::File;
use std::io::{BufReader, Read, Seek, SeekFrom};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use tracedat::{Compression, Endian, TraceFile};

const OPTION_BUFFER: u16 = 3;

/// Where each CPU's chunks start. Finding that means reading the headers, so it is done before the clock starts.
pub fn cpu_offsets(path: &Path) -> Result<Vec<u64>> {
    let file = TraceFile::open(path)?;
    let meta = file.meta();
    ensure!(
        (meta.compression, meta.endian) == (Compression::Zstd, Endian::Little),
        "{path:?} is not little-endian zstd"
    );
    let mut offsets = Vec::new();
    for buffer in file.options().iter().filter(|option| option.id == OPTION_BUFFER) {
        // A section offset, two names, the sub-buffer size and the count; then a CPU, an offset and a size for each.
        let cpus = buffer.data[8..].splitn(3, |&byte| byte == 0).nth(2).context("a BUFFER option is malformed")?;
        for cpu in cpus[8..].chunks_exact(20) {
            offsets.push(u64::from_le_bytes(cpu[4..12].try_into()?));
        }
    }
    Ok(offsets)
}

/// Returns the number of bytes that came out.
pub fn run(path: &Path, cpu_offsets: &[u64]) -> Result<u64> {
    let mut input = BufReader::with_capacity(1 << 16, File::open(path)?);
    let mut zstd = zstd::bulk::Decompressor::new()?;
    let (mut packed, mut plain, mut total) = (Vec::new(), Vec::new(), 0);
    for &offset in cpu_offsets {
        input.seek(SeekFrom::Start(offset))?;
        for _ in 0..word(&mut input)? {
            packed.resize(word(&mut input)?, 0);
            plain.resize(word(&mut input)?, 0);
            input.read_exact(&mut packed)?;
            total += zstd.decompress_to_buffer(&packed, &mut plain[..])? as u64;
        }
    }
    Ok(total)
}

fn word(input: &mut impl Read) -> Result<usize> {
    let mut bytes = [0; 4];
    input.read_exact(&mut bytes)?;
    Ok(u32::from_le_bytes(bytes) as usize)
}
