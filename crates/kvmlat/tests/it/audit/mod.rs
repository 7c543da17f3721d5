//! `kvmlat audit`, on made-up copies of /proc and /sys.

mod command;
mod fake_host;
mod rules;
mod script;
mod snapshot;
