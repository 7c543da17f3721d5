//! perf.data, and whatever else a tar archive may hold. The input is taken as it is, so the seeds choose the reader.
#![no_main]

use kvmlat_fuzz::{read_everything, saved};
use libfuzzer_sys::fuzz_target;
use tracedat::{Archive, ErrorKind, Opened};

fuzz_target!(|bytes: &[u8]| {
    match Opened::of(&saved("perf.data", bytes), &["kvmlat.json"]) {
        Ok(Opened::Traces(traces) | Opened::Archive(Archive { traces, .. })) => {
            for trace in &traces {
                read_everything(trace);
            }
        }
        // The writer's refusal of an event would show as a failure of the temporary file.
        Err(error) => assert!(error.kind() != ErrorKind::Io || !error.to_string().contains("temporary"), "{error}"),
    }
});
