//! Renderers. They format what the analysis found, and find nothing themselves.

pub mod markdown;
