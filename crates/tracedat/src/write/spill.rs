//! Parks the finished chunks of all CPUs until the file is laid out.
//!
//! One file serves every CPU, so a large machine does not run the process out of descriptors. Small traces never
//! leave memory.

use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::Path;

use tempfile::SpooledTempFile;

use super::compress::Compressor;
use crate::Compression;

const KEPT_IN_MEMORY: usize = 4 << 20;

/// Where a run of sub-buffers is parked.
#[derive(Debug, Clone, Copy)]
pub(super) struct Chunk {
    offset: u64,
    pub stored: u32,
    pub plain: u32,
}

/// The parking space. All chunks are stored before the first is loaded.
pub(super) struct Spill {
    pub compressor: Compressor,
    file: SpooledTempFile,
    end: u64,
}

impl Spill {
    pub fn new(compression: Compression, dir: Option<&Path>) -> io::Result<Self> {
        let file = match dir {
            Some(dir) => SpooledTempFile::new_in(KEPT_IN_MEMORY, dir),
            None => SpooledTempFile::new(KEPT_IN_MEMORY),
        };
        Ok(Self { compressor: Compressor::new(compression)?, file, end: 0 })
    }

    pub fn store(&mut self, plain: &[u8]) -> io::Result<Chunk> {
        let stored = self.compressor.compress(plain)?;
        self.file.write_all(stored).map_err(|error| {
            io::Error::new(error.kind(), format!("cannot keep trace data in a temporary file: {error}"))
        })?;
        let chunk = Chunk { offset: self.end, stored: stored.len() as u32, plain: plain.len() as u32 };
        self.end += stored.len() as u64;
        Ok(chunk)
    }

    pub fn load(&mut self, chunk: Chunk, into: &mut Vec<u8>) -> io::Result<()> {
        into.resize(chunk.stored as usize, 0);
        self.file.seek(SeekFrom::Start(chunk.offset))?;
        self.file.read_exact(into)
    }
}
