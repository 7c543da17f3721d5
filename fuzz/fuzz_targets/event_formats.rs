//! An event's format, with its own text as the payload.
#![no_main]

use libfuzzer_sys::fuzz_target;
use tracedat::{Endian, Format};

fuzz_target!(|bytes: &[u8]| {
    let endian = if bytes.len() % 2 == 0 { Endian::Little } else { Endian::Big };
    if let Some(format) = Format::parse("fuzz", &String::from_utf8_lossy(bytes), endian) {
        kvmlat_fuzz::read_fields(&format, bytes);
        std::hint::black_box(format.symbolic_tables());
    }
});
