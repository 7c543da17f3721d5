//! Finding a recording's files and cutting it, on the example recordings from the lab.

use std::path::PathBuf;

use kvmlat_analysis::{Analysis, Options, Recording};
use kvmlat_model::rows::Sink;
use kvmlat_model::story::{Span, Track};

fn example(path: &str) -> PathBuf {
    PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("../../traces").join(path)
}

fn analyse(path: &str, options: &Options) -> Analysis {
    Analysis::run(Recording::open(&[example(path)]).unwrap(), options, &mut |_, _| {}).unwrap()
}

fn says(analysis: &Analysis, words: &str) -> bool {
    analysis.report().quality.iter().any(|finding| finding.message.contains(words))
}

#[test]
fn a_near_miss_is_pointed_to_the_recording() {
    let error = |path| Recording::open(&[example(path)]).err().unwrap().to_string();
    assert!(error("").contains(&format!("name a recording inside it, such as {}", example("intel-kworker").display())));
    assert!(error("kworker/kvmlat.json").contains("for the recording beside it, name the directory"));
    let guest = analyse("kworker/trace-Salamander4.dat", &Options::default());
    assert!(says(&guest, &format!("Its host's trace is {}", example("kworker/trace.dat").display())));
}

#[test]
fn seconds_without_a_unit_that_cut_nothing_are_pointed_out() {
    let since = |text: &str| analyse("kworker", &Options { since: text.parse().ok(), ..Options::default() });
    assert_eq!(["2", "2s", "0", "54"].map(|text| says(&since(text), "has no effect")), [true, false, false, false]);
}

#[test]
fn spans_are_cut_to_the_window() {
    struct Extent(i64, i64);
    impl Sink for Extent {
        fn wants_spans(&self) -> bool {
            true
        }

        fn span(&mut self, _: Track, span: &Span) {
            *self = Self(self.0.min(span.start_ns), self.1.max(span.end_ns));
        }
    }
    let mut extent = Extent(i64::MAX, 0);
    let options = Options { since: "54".parse().ok(), until: "54.1".parse().ok(), ..Options::default() };
    analyse("kworker", &options).replay(&mut extent);
    assert_eq!((extent.0, extent.1), (54_000_000_000, 54_100_000_000));
}
