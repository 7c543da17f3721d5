//! Tests of the public interface.

mod write_copy;
mod write_for_trace_cmd;
