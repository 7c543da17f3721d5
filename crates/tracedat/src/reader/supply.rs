//! Where the reader's runs come from: a merge on the caller's thread, or on one of its own.

use std::panic::resume_unwind;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::thread::{self, JoinHandle};

use super::merge::{Merge, Run};

/// Runs that circulate between the two threads, besides the one that the caller is reading.
const RUNS_AHEAD: usize = 4;

pub(super) enum Supply {
    Here(Box<Merge>),
    Thread { filled: Receiver<Run>, spent: Sender<Run>, thread: JoinHandle<()> },
    Ended,
}

impl Supply {
    /// Gives the merge a thread, if the system has one to give.
    pub fn on_a_thread(merge: Merge) -> Supply {
        let ((hand_over, handed_over), (deliver, filled), (spent, to_fill)) =
            (channel::<Merge>(), channel(), channel());
        let work = move || {
            let Ok(mut merge) = handed_over.recv() else { return };
            for mut run in std::iter::repeat_with(Run::default).take(RUNS_AHEAD).chain(to_fill) {
                let more = merge.fill(&mut run);
                if deliver.send(run).is_err() || !more {
                    break;
                }
            }
        };
        match thread::Builder::new().name("merge".into()).spawn(work) {
            Ok(thread) => match hand_over.send(merge) {
                Ok(()) => Supply::Thread { filled, spent, thread },
                Err(unsent) => Supply::Here(Box::new(unsent.0)),
            },
            Err(_) => Supply::Here(Box::new(merge)),
        }
    }

    /// Replaces `run` with the next, or returns false at the end.
    pub fn exchange(&mut self, run: &mut Run) -> bool {
        match self {
            Supply::Here(merge) => {
                if !merge.fill(run) {
                    self.end();
                }
                true
            }
            Supply::Thread { filled, spent, .. } => {
                // The thread has gone once it has delivered the last run.
                let _ = spent.send(std::mem::take(run));
                filled.recv().map(|next| *run = next).inspect_err(|_| self.end()).is_ok()
            }
            Supply::Ended => false,
        }
    }

    /// Stops the thread. If it panicked, so does the caller, so that a bug cannot pass for the end of the trace.
    pub fn end(&mut self) {
        if let Supply::Thread { filled, spent, thread } = std::mem::replace(self, Supply::Ended) {
            drop((filled, spent));
            if let Err(panic) = thread.join()
                && !thread::panicking()
            {
                resume_unwind(panic);
            }
        }
    }
}
