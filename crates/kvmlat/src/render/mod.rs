//! Renderers. They format what the analysis found, and find nothing themselves.

pub mod json;
pub mod markdown;
pub mod text;
