//! `kvmlat watch`, and the commands that read its directory.

mod directory;
mod live;
mod outputs;
mod page;
mod replay;
mod view;
