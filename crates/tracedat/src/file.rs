//! An open trace: its headers in memory, and its events still on disk.

use std::collections::HashMap;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use crate::error::{Damage, Error, Fault};
use crate::header::{self, Layout, Section};
use crate::meta::{Meta, RawOption};
use crate::names::{self, Symbols};
use crate::{Clock, Formats};

/// An open trace. Read its events with a [`Reader`](crate::Reader), any number of times.
#[derive(Debug)]
pub struct TraceFile {
    path: PathBuf,
    pub(crate) file: Arc<File>,
    pub(crate) layout: Layout,
    pub(crate) meta: Meta,
    header_page: String,
    header_event: String,
    formats: Formats,
    task_names: HashMap<i32, String>,
    symbols: OnceLock<Symbols>,
    /// Known only once the symbols have been asked for, which can be while a reader is at work.
    pub(crate) symbols_damage: Arc<OnceLock<Damage>>,
    printk: OnceLock<HashMap<u64, String>>,
}

impl TraceFile {
    /// Reads the headers of `file`, a trace.dat that stands for `path`.
    pub(crate) fn from_dat(path: &Path, file: File) -> Result<TraceFile, Fault> {
        let mut layout = Layout::read(&file)?;
        let (header_page, header_event) = layout.ring_buffer_headers(&file)?;
        let kernel_long_size = layout.kernel_long_size(&file)?;
        let meta = header::describe(&mut layout, kernel_long_size);
        let (formats, unparsed) = layout.formats(&file)?;
        let task_names = layout.text(&file, Section::Cmdlines).map(|text| names::task_names(&text));

        let mut note = |section, what| {
            let offset = layout.extent(section).map_or(0, |extent| extent.offset);
            layout.damage.push(Damage::in_headers(offset, what));
        };
        if unparsed > 0 {
            note(Section::EventFormats, format!("{unparsed} of the event formats cannot be read"));
        }
        let task_names = task_names.unwrap_or_else(|fault| {
            note(Section::Cmdlines, fault.cause);
            HashMap::new()
        });
        Ok(TraceFile {
            path: path.to_owned(),
            file: Arc::new(file),
            layout,
            meta,
            header_page,
            header_event,
            formats,
            task_names,
            symbols: OnceLock::new(),
            symbols_damage: Arc::default(),
            printk: OnceLock::new(),
        })
    }

    /// The path that was opened.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// What the headers and options say.
    pub fn meta(&self) -> &Meta {
        &self.meta
    }

    /// What the headers say, to be completed by a caller who knows more. A recorder knows a guest's clock before it has
    /// written that into any file.
    pub fn meta_mut(&mut self) -> &mut Meta {
        &mut self.meta
    }

    /// The layouts of this file's events.
    pub fn formats(&self) -> &Formats {
        &self.formats
    }

    /// Task names by pid, from the kernel's small cache. Names in `sched_switch` are more reliable.
    pub fn task_names(&self) -> &HashMap<i32, String> {
        &self.task_names
    }

    /// The kernel's symbols, loaded on first use. If they cannot be read they are empty, and a reader's
    /// [`Totals`](crate::Totals) list the damage.
    pub fn symbols(&self) -> &Symbols {
        self.symbols.get_or_init(|| {
            let text = self.layout.text(&self.file, Section::Kallsyms).unwrap_or_else(|fault| {
                let offset = self.layout.extent(Section::Kallsyms).map_or(0, |extent| extent.offset);
                self.symbols_damage.get_or_init(|| Damage::in_headers(offset, fault.cause));
                Vec::new()
            });
            Symbols::parse(text)
        })
    }

    /// The constant string at a kernel address, such as the `reason` of `ipi:ipi_entry`.
    pub fn printk(&self, address: u64) -> Option<&str> {
        let strings = self.printk.get_or_init(|| names::printk_strings(&self.printk_text().unwrap_or_default()));
        strings.get(&address).map(String::as_str)
    }

    /// The stored size of the events, which [`Reader::bytes_read`](crate::Reader::bytes_read) counts up to.
    pub fn data_bytes(&self) -> u64 {
        self.layout.cpu_buffers().map(|data| data.size.min(self.layout.len.saturating_sub(data.offset))).sum()
    }

    /// The clock that puts events on the host's timeline. It is right under TSC scaling too.
    pub fn clock(&self) -> Clock {
        Clock::new(&self.meta, false)
    }

    /// The clock of trace-cmd and KernelShark, with their faults: they misplace a guest whose TSC is scaled, shift
    /// only the top instance, and misread the multiplier of a TSC under 1 GHz.
    pub fn trace_cmd_clock(&self) -> Clock {
        Clock::new(&self.meta, true)
    }

    /// Every option but the one that ends a list, as stored. Ids 3, 16 to 23 and 25 hold offsets into this file.
    pub fn options(&self) -> &[RawOption] {
        &self.layout.options
    }

    /// The text of tracefs' `events/header_page`.
    pub fn header_page(&self) -> &str {
        &self.header_page
    }

    /// The text of tracefs' `events/header_event`.
    pub fn header_event(&self) -> &str {
        &self.header_event
    }

    /// The stored text of `/proc/kallsyms`.
    pub fn kallsyms_text(&self) -> Result<Vec<u8>, Error> {
        self.text(Section::Kallsyms)
    }

    /// The stored text of tracefs' `printk_formats`.
    pub fn printk_text(&self) -> Result<Vec<u8>, Error> {
        self.text(Section::Printk)
    }

    fn text(&self, section: Section) -> Result<Vec<u8>, Error> {
        self.layout.text(&self.file, section).map_err(|fault| fault.in_file(&self.path))
    }
}
