//! The whole analysis, of one or more files that are joined by a separator.
#![no_main]

use kvmlat_analysis::{Analysis, Options, Recording};
use kvmlat_model::rows::Sink;
use libfuzzer_sys::{Corpus, fuzz_target};

const SEPARATOR: &[u8] = b"\n--next file--\n";

struct Discard;

impl Sink for Discard {
    fn wants_spans(&self) -> bool {
        true
    }
}

fuzz_target!(|bytes: &[u8]| -> Corpus {
    let (mut paths, mut rest) = (Vec::new(), bytes);
    while !rest.is_empty() && paths.len() < 3 {
        let end = memchr::memmem::find(rest, SEPARATOR).unwrap_or(rest.len());
        paths.push(kvmlat_fuzz::saved(&paths.len().to_string(), &rest[..end]));
        rest = rest.get(end + SEPARATOR.len()..).unwrap_or_default();
    }
    // Every tick is a spike, so that every tick is billed.
    let options = Options { threshold_ns: Some(1), threads: 1, ..Options::default() };
    let Ok(recording) = Recording::open(&paths) else { return Corpus::Reject };
    if let Ok(analysis) = Analysis::run(recording, &options, &mut |_, _| {}) {
        for (index, vm) in analysis.report().vms.iter().enumerate().take(2) {
            for spike in &vm.spikes {
                assert_eq!(spike.parts.iter().map(|part| part.ns).sum::<i64>(), spike.latency_ns);
            }
            analysis.tell_stories(index, &vm.spikes, &mut drop);
        }
        analysis.replay(&mut Discard);
        serde_json::to_vec(analysis.report()).unwrap();
    }
    Corpus::Keep
});
