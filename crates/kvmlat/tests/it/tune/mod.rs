//! `kvmlat tune`, on an imitation of a host and in the lab. No test here changes the machine that runs it.

mod command;
mod journal;
mod lasting;
mod search;
mod threads;
