//! What the report says, in each medium.

mod advice;
mod causes;
mod evidence;
mod host_cpus;
mod latency;
mod outline;
mod pictures;
mod ranges;
mod recording;
mod spikes;
mod stacks;
mod subject;
mod verdict;
mod watch;

pub use advice::remedies;
pub use outline::{first_screen, for_markdown, for_page, for_terminal};
pub use pictures::Pictures;
pub use spikes::itemised_bill;
pub use stacks::stacks;
pub use subject::{Replay, Rows, WatchedRun};
pub use verdict::recap;
