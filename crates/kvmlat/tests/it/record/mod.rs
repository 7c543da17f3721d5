//! `kvmlat record`: against an imitation of a host, and in the lab.

mod endings;
mod files;
mod host;
mod lab;
mod plans;
