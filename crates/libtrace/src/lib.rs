//! The two C libraries that come with trace-cmd: libtracefs, to look at tracefs, and libtraceevent,
//! to print any event as its kernel would.
//!
//! Both are loaded when first wanted, so that kvmlat builds and analyses traces where neither is installed.
#![allow(unsafe_code)]

mod printer;
mod traceevent;
mod tracefs;

use libloading::Library;

pub use printer::Printer;
pub use tracefs::Tracefs;

/// A library is not installed, or is too old.
#[derive(Debug, thiserror::Error)]
#[error("cannot use {library}: {cause}; it is installed along with trace-cmd 3.0 or later")]
pub struct Error {
    library: &'static str,
    cause: String,
}

/// A loaded library. Functions taken from it may be called only while it lives.
struct Loaded {
    name: &'static str,
    library: Library,
}

impl Loaded {
    fn open(name: &'static str) -> Result<Self, Error> {
        // SAFETY: loading runs a library's initialisers, and those of these two have no preconditions.
        match unsafe { Library::new(name) } {
            Ok(library) => Ok(Self { name, library }),
            Err(error) => Err(Error { library: name, cause: error.to_string() }),
        }
    }

    /// # Safety
    /// `F` must be the function's type in the library's header.
    unsafe fn function<F: Copy>(&self, name: &str) -> Result<F, Error> {
        // SAFETY: the caller vouches for the type.
        match unsafe { self.library.get::<F>(name.as_bytes()) } {
            Ok(symbol) => Ok(*symbol),
            Err(error) => Err(Error { library: self.name, cause: error.to_string() }),
        }
    }
}
