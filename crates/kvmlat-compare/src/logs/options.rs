//! What a reader of logs is told by the user.

use super::numbers::{Decimal, Unit};

/// What the user says about files that do not say it themselves.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Options {
    /// The unit of samples in a file that states none.
    pub unit: Option<Unit>,
    /// The CSV column that holds the samples: its heading, or its number from 1.
    pub column: Option<String>,
    /// The number from 1 of one of the columns that [`Error::Columns`](super::Error::Columns) has named. The others may be longer.
    pub one_of_several: Option<usize>,
    /// Whether the caller makes a run of each column of samples. If not, one that is headed as latencies is taken alone.
    pub takes_every_column: bool,
    /// One of several measurements in a file: a probe test, or timerlat's `irq`, `thread` or `user`.
    pub series: Option<String>,
    /// The decimal mark of a CSV file.
    pub decimal: Option<Decimal>,
    /// One of several VMs in a saved report.
    pub guest: Option<String>,
}
