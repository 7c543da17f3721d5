//! The report as Markdown, for an issue or a merge request.

mod syntax;

pub use syntax::{escape, table};
