//! Text traces. Whatever is accepted must have become a sound trace.dat.
#![no_main]

use kvmlat_fuzz::{read_everything, saved};
use libfuzzer_sys::fuzz_target;
use tracedat::{ErrorKind, TraceFile};

fuzz_target!(|bytes: &[u8]| {
    match TraceFile::open_all(&saved("trace.txt", bytes)) {
        Ok(files) => files.iter().for_each(|file| assert!(read_everything(file) || file.meta().text.is_none())),
        // The writer's refusal of an event would show as a failure of the temporary file.
        Err(error) => assert!(error.kind() != ErrorKind::Io || !error.to_string().contains("temporary"), "{error}"),
    }
});
