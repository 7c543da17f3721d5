//! The headers, options and ring-buffer pages of a trace.dat.
#![no_main]

use kvmlat_fuzz::{read_everything, saved};
use libfuzzer_sys::{Corpus, fuzz_target};
use tracedat::TraceFile;

fuzz_target!(|bytes: &[u8]| -> Corpus {
    // Anything else would be read as text, which has a target of its own.
    if !bytes.starts_with(b"\x17\x08\x44tracing") {
        return Corpus::Reject;
    }
    if let Ok(file) = TraceFile::open(&saved("trace.dat", bytes)) {
        read_everything(&file);
    }
    Corpus::Keep
});
