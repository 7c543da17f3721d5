//! libtraceevent: interprets the `print fmt` of an event.
//!
//! The library trusts its input, so a damaged format can crash it. Only the printer's child process calls it.

use std::ffi::{CString, c_char, c_int, c_ulong, c_void};
use std::ptr::null_mut;

use tracedat::{Endian, Format, TraceFile};

use crate::{Error, Loaded};

type Handle = *mut c_void;

/// `struct tep_record`.
#[repr(C)]
struct RawRecord {
    ts: u64,
    offset: u64,
    missed_events: i64,
    record_size: c_int,
    size: c_int,
    data: *mut c_void,
    cpu: c_int,
    ref_count: c_int,
    locked: c_int,
    private: *mut c_void,
}

/// `struct trace_seq`.
#[repr(C)]
struct Seq {
    buffer: *mut c_char,
    buffer_size: u32,
    len: u32,
    read_position: u32,
    state: c_int,
}

/// What the library must know of a file beside its formats.
pub(crate) struct Kernel {
    big_endian: bool,
    long_size: u8,
    kallsyms: CString,
    printk: CString,
}

impl Kernel {
    pub fn of(file: &TraceFile) -> Self {
        let text = |text: Result<Vec<u8>, _>| CString::new(text.unwrap_or_default()).unwrap_or_default();
        Self {
            big_endian: file.meta().endian == Endian::Big,
            long_size: file.meta().kernel_long_size,
            kallsyms: text(file.kallsyms_text()),
            printk: text(file.printk_text()),
        }
    }
}

pub(crate) struct Traceevent {
    alloc: unsafe extern "C" fn() -> Handle,
    set_file_bigendian: unsafe extern "C" fn(Handle, c_int),
    set_local_bigendian: unsafe extern "C" fn(Handle, c_int),
    set_long_size: unsafe extern "C" fn(Handle, c_int),
    parse_kallsyms: unsafe extern "C" fn(Handle, *const c_char) -> c_int,
    parse_printk_formats: unsafe extern "C" fn(Handle, *const c_char) -> c_int,
    parse_event: unsafe extern "C" fn(Handle, *const c_char, c_ulong, *const c_char) -> c_int,
    print_event: unsafe extern "C" fn(Handle, *mut Seq, *mut RawRecord, *const c_char, ...),
    seq_init: unsafe extern "C" fn(*mut Seq),
    seq_destroy: unsafe extern "C" fn(*mut Seq),
    _library: Loaded,
}

impl Traceevent {
    pub fn load() -> Result<Self, Error> {
        let library = Loaded::open("libtraceevent.so.1")?;
        // SAFETY: the types are those of event-parse.h and trace-seq.h, and `library` is kept beside the functions.
        unsafe {
            Ok(Self {
                alloc: library.function("tep_alloc")?,
                set_file_bigendian: library.function("tep_set_file_bigendian")?,
                set_local_bigendian: library.function("tep_set_local_bigendian")?,
                set_long_size: library.function("tep_set_long_size")?,
                parse_kallsyms: library.function("tep_parse_kallsyms")?,
                parse_printk_formats: library.function("tep_parse_printk_formats")?,
                parse_event: library.function("tep_parse_event")?,
                print_event: library.function("tep_print_event")?,
                seq_init: library.function("trace_seq_init")?,
                seq_destroy: library.function("trace_seq_destroy")?,
                _library: library,
            })
        }
    }

    /// A parser for one kernel's events. It is never freed, as its process ends with it.
    pub fn parser(&self, kernel: &Kernel) -> Option<Parser<'_>> {
        // SAFETY: the handle is checked before use, and the texts end in NUL.
        unsafe {
            let handle = Some((self.alloc)()).filter(|handle| !handle.is_null())?;
            (self.set_file_bigendian)(handle, kernel.big_endian.into());
            (self.set_local_bigendian)(handle, cfg!(target_endian = "big").into());
            (self.set_long_size)(handle, kernel.long_size.into());
            (self.parse_kallsyms)(handle, kernel.kallsyms.as_ptr());
            (self.parse_printk_formats)(handle, kernel.printk.as_ptr());
            Some(Parser { library: self, handle })
        }
    }
}

pub(crate) struct Parser<'a> {
    library: &'a Traceevent,
    handle: Handle,
}

impl Parser<'_> {
    /// Whether the library understood `format`.
    pub fn learn(&self, format: &Format) -> bool {
        let Ok(system) = CString::new(format.system.as_str()) else { return false };
        let text = &format.text;
        // SAFETY: the length is that of the text.
        unsafe { (self.library.parse_event)(self.handle, text.as_ptr().cast(), text.len() as _, system.as_ptr()) == 0 }
    }

    /// The text of the event whose payload is the first `size` bytes of `padded`.
    pub fn print(&self, padded: &mut [u8], size: usize) -> Vec<u8> {
        let size = size.min(padded.len()) as c_int;
        let mut record = RawRecord {
            ts: 0,
            offset: 0,
            missed_events: 0,
            record_size: size,
            size,
            data: padded.as_mut_ptr().cast(),
            cpu: 0,
            ref_count: 1,
            locked: 1,
            private: null_mut(),
        };
        let mut seq = Seq { buffer: null_mut(), buffer_size: 0, len: 0, read_position: 0, state: 0 };
        // SAFETY: "%s" takes one string. The sequence is initialised first, and holds `len` bytes until destroyed.
        unsafe {
            (self.library.seq_init)(&mut seq);
            (self.library.print_event)(self.handle, &mut seq, &mut record, c"%s".as_ptr(), c"INFO".as_ptr());
            if seq.buffer.is_null() {
                return Vec::new();
            }
            let text = std::slice::from_raw_parts(seq.buffer.cast::<u8>(), seq.len as usize).to_vec();
            (self.library.seq_destroy)(&mut seq);
            text
        }
    }
}
