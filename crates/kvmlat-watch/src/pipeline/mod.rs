//! One stream of events on its way through the engines.
//!
//! A live run cannot be read twice, and yet an engine needs a calibration that only the events show, such as which
//! thread is the tester's. So a *scout* sees each event first, and the engine that counts follows a moment later with
//! what the scout has learnt. The events between and behind them are the history, from which spikes are saved.
//!
//! An engine's tables keep their first comers. Before they fill, a new engine takes over. It warms up on the history,
//! and each delay counts in the one *part* in whose window it begins.
//!
//! ```text
//! part 1   ================|.....
//! part 2             ......|================|.....        = counts   . only reads
//! ```

mod chain;
mod history;
mod part;
mod scout;
mod source;

pub use chain::{Output, Pipeline};
pub use history::History;
pub use part::{Row, Tick};
pub use source::Source;
