//! Compresses blocks, each of which stands alone.

use std::io::{self, Write};

use crate::Compression;

/// The library version for the file header. Readers go by the algorithm's name alone.
pub(super) fn library_version(compression: Compression) -> &'static str {
    match compression {
        Compression::None => "",
        Compression::Zlib => "1.3",
        Compression::Zstd => "1.5",
    }
}

/// A compressor that keeps its context and output buffer from block to block.
pub(super) struct Compressor {
    engine: Engine,
    out: Vec<u8>,
}

enum Engine {
    None,
    Zlib,
    Zstd(zstd::bulk::Compressor<'static>),
}

impl Compressor {
    pub fn new(compression: Compression) -> io::Result<Self> {
        let engine = match compression {
            Compression::None => Engine::None,
            Compression::Zlib => Engine::Zlib,
            Compression::Zstd => Engine::Zstd(zstd::bulk::Compressor::new(zstd::DEFAULT_COMPRESSION_LEVEL)?),
        };
        Ok(Self { engine, out: Vec::new() })
    }

    /// The block as it is stored.
    pub fn compress<'a>(&'a mut self, plain: &'a [u8]) -> io::Result<&'a [u8]> {
        self.out.clear();
        match &mut self.engine {
            Engine::None => return Ok(plain),
            Engine::Zlib => {
                let mut encoder = flate2::write::ZlibEncoder::new(&mut self.out, flate2::Compression::default());
                encoder.write_all(plain)?;
                encoder.finish()?;
            }
            Engine::Zstd(compressor) => {
                self.out.reserve(zstd::zstd_safe::compress_bound(plain.len()));
                compressor.compress_to_buffer(plain, &mut self.out)?;
            }
        }
        Ok(&self.out)
    }
}
