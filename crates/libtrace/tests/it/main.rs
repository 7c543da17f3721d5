//! Tests against the real libraries.

mod printer;
mod tracefs;
