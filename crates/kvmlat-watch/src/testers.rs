//! Follows the headline's threads over a whole run, and finds the times in which a vCPU has lost its tester.
//!
//! An engine cannot do that. It excuses a pause at the end of its part, and the next engine knows nothing of a thread
//! that has gone.

use std::collections::BTreeMap;

use crate::unwatched::Spans;

/// More threads than any tester has. It bounds the list if their exits are lost.
const MAX_THREADS: usize = 1_024;
/// The threads of one tester end within this time of each other.
const ENDING_NS: i64 = 10_000_000_000;

struct Thread {
    vcpu: u32,
    measured_ns: i64,
}

/// Times count from the start of the run.
#[derive(Default)]
pub struct Testers {
    /// By their ids, the threads that have had a tick and have not exited.
    threads: BTreeMap<i32, Thread>,
    /// For each vCPU whose last thread has exited, the end of that thread's last tick.
    deserted: BTreeMap<u32, i64>,
    /// The end of the latest tick of any thread.
    measured_ns: i64,
}

impl Testers {
    /// Takes a tick of the thread `pid`, and adds to `pauses` if that ends one.
    pub fn tick(&mut self, pid: i32, vcpu: u32, (due_ns, end_ns): (i64, i64), pauses: &mut Spans) {
        let is_new = !self.threads.contains_key(&pid);
        let oldest = self.deserted.iter().map(|(&vcpu, &since_ns)| (since_ns, vcpu)).min();
        if let Some((oldest_ns, oldest_vcpu)) = oldest {
            // A tester that is not pinned starts again on any vCPU.
            let has_resumed =
                self.deserted.remove(&vcpu).is_some() || (is_new && self.deserted.remove(&oldest_vcpu).is_some());
            if has_resumed {
                pauses.add(oldest_ns, due_ns);
            }
        }
        self.measured_ns = end_ns;
        if !is_new || self.threads.len() < MAX_THREADS {
            self.threads.insert(pid, Thread { vcpu, measured_ns: end_ns });
        }
    }

    /// Beside other threads, one that was not periodic is a helper, and is not missed.
    pub fn exit(&mut self, pid: i32, was_periodic: bool) {
        let Some(Thread { vcpu, measured_ns }) = self.threads.remove(&pid) else { return };
        if (was_periodic || self.threads.is_empty()) && self.threads.values().all(|other| other.vcpu != vcpu) {
            self.deserted.insert(vcpu, measured_ns);
        }
    }

    /// Adds to `pauses` the time since a vCPU lost its tester, if the others have gone on without it.
    pub fn add_open_pause(&self, pauses: &mut Spans) {
        if let Some(&since_ns) = self.deserted.values().min()
            && self.measured_ns.saturating_sub(since_ns) > ENDING_NS
        {
            pauses.add(since_ns, self.measured_ns);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: i64 = 1_000_000_000;

    /// The seconds without a tester in a minute, with a tick every 100 ms. Each thread has its vCPU and its seconds.
    /// Those of vCPU 9 are not periodic.
    fn paused_seconds(threads: &[(u32, std::ops::Range<i64>)]) -> i64 {
        let (mut testers, mut pauses) = (Testers::default(), Spans::default());
        for now_ns in (0..60 * SECOND).step_by(SECOND as usize / 10) {
            for (pid, (vcpu, seconds)) in (1..).zip(threads) {
                match seconds.contains(&(now_ns / SECOND)) {
                    true => testers.tick(pid, *vcpu, (now_ns, now_ns), &mut pauses),
                    false => testers.exit(pid, *vcpu != 9),
                }
            }
        }
        testers.add_open_pause(&mut pauses);
        pauses.total_ns() / SECOND
    }

    #[test]
    fn one_of_several_testers_is_missed_while_it_is_gone() {
        assert_eq!(paused_seconds(&[(0, 0..60), (1, 0..20), (1, 28..60)]), 8);
        assert_eq!(paused_seconds(&[(0, 0..60), (1, 0..20)]), 40);
        assert_eq!(paused_seconds(&[(0, 0..20), (1, 23..60)]), 3);
        assert_eq!(paused_seconds(&[(0, 0..50), (0, 51..60), (1, 0..10)]), 50);
    }

    #[test]
    fn a_helper_a_second_thread_of_a_vcpu_and_the_end_of_a_test_are_not_missed() {
        assert_eq!(paused_seconds(&[(0, 0..60), (9, 5..30)]), 0);
        assert_eq!(paused_seconds(&[(0, 0..60), (0, 0..20)]), 0);
        assert_eq!(paused_seconds(&[(0, 0..58), (1, 0..56)]), 0);
    }
}
