//! Prints events through libtraceevent, which runs in a child process.
//!
//! A `print fmt` is a small program from an untrusted file, and the library divides by zero or follows wild
//! offsets if told to. When the child dies or hangs, that kind of event is given up and a new child takes over.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use tracedat::{Formats, Record, TraceFile};

use crate::Error;
use crate::traceevent::{Kernel, Traceevent};

/// Loading a kernel's symbols takes a fraction of this.
const PATIENCE: Duration = Duration::from_secs(10);
/// A file that kills this many children is not worth more.
const MAX_DEATHS: usize = 8;
/// Zeros after a payload. A dynamic array's offset and length have 16 bits each, so none reaches further.
const PADDING: usize = 1 << 17;
const MAX_MESSAGE: u32 = 1 << 24;

/// Prints the events of one file as its kernel would.
pub struct Printer {
    library: Traceevent,
    kernel: Kernel,
    formats: Formats,
    child: RefCell<Option<Child>>,
    fatal: RefCell<HashSet<u16>>,
}

impl Printer {
    /// Fails if libtraceevent is not installed.
    pub fn new(file: &TraceFile) -> Result<Self, Error> {
        Ok(Self {
            library: Traceevent::load()?,
            kernel: Kernel::of(file),
            formats: file.formats().clone(),
            child: RefCell::default(),
            fatal: RefCell::default(),
        })
    }

    /// The text of the event's `print fmt`, with symbols resolved, or `None` if the library cannot interpret it.
    /// It comes from the trace, so escape it before showing it.
    pub fn print(&self, record: &Record<'_>) -> Option<String> {
        let (mut child, mut fatal) = (self.child.borrow_mut(), self.fatal.borrow_mut());
        if fatal.contains(&record.id) || fatal.len() >= MAX_DEATHS {
            return None;
        }
        if child.is_none() {
            *child = Child::fork(|socket| self.serve(socket)).ok();
        }
        let socket = &mut child.as_mut()?.socket;
        match send(socket, record.id, record.payload).and_then(|()| receive(socket)) {
            Ok((understood, text)) => (understood == 1).then(|| String::from_utf8_lossy(&text).trim_end().to_owned()),
            Err(_) => {
                fatal.insert(record.id);
                *child = None;
                None
            }
        }
    }

    fn serve(&self, mut socket: UnixStream) -> io::Result<()> {
        let parser = self.library.parser(&self.kernel).ok_or(io::ErrorKind::OutOfMemory)?;
        let mut learnt = HashMap::new();
        loop {
            let (id, mut payload) = receive(&mut socket)?;
            let known = *learnt.entry(id).or_insert_with(|| self.formats.by_id(id).is_some_and(|f| parser.learn(f)));
            let size = payload.len();
            payload.extend_from_slice(&vec![0; PADDING]);
            let text = if known { parser.print(&mut payload, size) } else { Vec::new() };
            send(&mut socket, (known && !text.starts_with(b"[FAILED TO PARSE]")).into(), &text)?;
        }
    }
}

fn send(socket: &mut UnixStream, tag: u16, bytes: &[u8]) -> io::Result<()> {
    socket.write_all(&[&tag.to_ne_bytes()[..], &(bytes.len() as u32).to_ne_bytes(), bytes].concat())
}

fn receive(socket: &mut UnixStream) -> io::Result<(u16, Vec<u8>)> {
    let (mut tag, mut len) = ([0; 2], [0; 4]);
    socket.read_exact(&mut tag)?;
    socket.read_exact(&mut len)?;
    let len = Some(u32::from_ne_bytes(len)).filter(|&len| len <= MAX_MESSAGE).ok_or(io::ErrorKind::InvalidData)?;
    let mut bytes = vec![0; len as usize];
    socket.read_exact(&mut bytes)?;
    Ok((u16::from_ne_bytes(tag), bytes))
}

/// A forked copy of this process, which ends when this is dropped.
struct Child {
    pid: libc::pid_t,
    socket: UnixStream,
}

impl Child {
    fn fork(serve: impl FnOnce(UnixStream) -> io::Result<()>) -> io::Result<Self> {
        let (socket, theirs) = UnixStream::pair()?;
        socket.set_read_timeout(Some(PATIENCE))?;
        socket.set_write_timeout(Some(PATIENCE))?;
        // SAFETY: of the locks that other threads may hold, the child takes only the allocator's, which the C
        // library resets in fork. It leaves through _exit, so nothing is dropped or flushed twice.
        match unsafe { libc::fork() } {
            -1 => Err(io::Error::last_os_error()),
            0 => {
                drop(socket);
                // SAFETY: as above. The library's complaints and core dumps are of no use to anyone.
                unsafe {
                    libc::prctl(libc::PR_SET_DUMPABLE, 0);
                    libc::close(libc::STDOUT_FILENO);
                    libc::close(libc::STDERR_FILENO);
                    let _ = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| serve(theirs)));
                    libc::_exit(0)
                }
            }
            pid => Ok(Self { pid, socket }),
        }
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        // SAFETY: the pid is our child's, and stays so until it is waited for here.
        unsafe {
            libc::kill(self.pid, libc::SIGKILL);
            libc::waitpid(self.pid, std::ptr::null_mut(), 0);
        }
    }
}
