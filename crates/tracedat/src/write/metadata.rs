//! Collects formats, symbols, constant strings and task names, and encodes the six sections that hold them.

use std::collections::BTreeMap;
use std::io::Write as _;

use super::bytes::Bytes;
use super::ring::Geometry;
use crate::header::Section;

const HEADER_EVENT: &str = "\
# compressed entry header
\ttype_len    :    5 bits
\ttime_delta  :   27 bits
\tarray       :   32 bits

\tpadding     : type == 29
\ttime_extend : type == 30
\ttime_stamp : type == 31
\tdata max type_len  == 28
";

#[derive(Default)]
pub(super) struct Metadata {
    /// Format texts by system.
    formats: BTreeMap<String, Vec<Vec<u8>>>,
    /// The text of /proc/kallsyms.
    pub kallsyms: Vec<u8>,
    /// The text of `printk_formats`.
    pub printk: Vec<u8>,
    tasks: BTreeMap<i32, String>,
}

impl Metadata {
    pub fn add_format(&mut self, system: &str, text: &[u8]) {
        self.formats.entry(system.into()).or_default().push(text.into());
    }

    pub fn add_symbol(&mut self, address: u64, name: &str) {
        let _ = writeln!(self.kallsyms, "{address:016x} t {}", name.replace(['\n', '\0'], "?"));
    }

    pub fn add_printk(&mut self, address: u64, text: &str) {
        let text = text.replace('\n', "\\n").replace('\t', "\\t").replace('"', "\\\"").replace('\0', "?");
        let _ = writeln!(self.printk, "{address:#x} : \"{text}\"");
    }

    /// The list has one task a line, and libtraceevent stops reading at a line without a name.
    pub fn add_task(&mut self, pid: i32, comm: &str) {
        if !comm.trim().is_empty() {
            self.tasks.insert(pid, comm.replace(['\n', '\0'], "?"));
        }
    }

    /// The id, description and contents of each section, in the order that version 6 requires.
    pub fn sections(&self, geometry: Geometry) -> [(u16, &'static str, Vec<u8>); 6] {
        let encode = |fill: &dyn Fn(&mut Bytes)| {
            let mut out = Bytes::new(geometry.order);
            fill(&mut out);
            out.data
        };
        let tasks: String = self.tasks.iter().map(|(pid, comm)| format!("{pid} {comm}\n")).collect();
        [
            (Section::HeaderInfo.id(), "headers", encode(&|out| headers(out, geometry))),
            (Section::FtraceEvents.id(), "ftrace events", encode(&|out| self.ftrace_formats(out))),
            (Section::EventFormats.id(), "events format", encode(&|out| self.other_formats(out))),
            (Section::Kallsyms.id(), "kallsyms", encode(&|out| _ = out.sized32(&self.kallsyms))),
            (Section::Printk.id(), "printk", encode(&|out| _ = out.sized32(&self.printk))),
            (Section::Cmdlines.id(), "command lines", encode(&|out| _ = out.sized64(tasks.as_bytes()))),
        ]
    }

    fn ftrace_formats(&self, out: &mut Bytes) {
        format_list(out, self.formats.get("ftrace").map_or(&[], Vec::as_slice));
    }

    fn other_formats(&self, out: &mut Bytes) {
        let systems = || self.formats.iter().filter(|(system, _)| *system != "ftrace");
        out.u32(systems().count() as u32);
        for (system, texts) in systems() {
            format_list(out.str(system), texts);
        }
    }
}

fn format_list(out: &mut Bytes, texts: &[Vec<u8>]) {
    out.u32(texts.len() as u32);
    for text in texts {
        out.sized64(text);
    }
}

fn headers(out: &mut Bytes, geometry: Geometry) {
    let (long, start) = (geometry.long_size, geometry.header_size());
    let size = geometry.page_size - start;
    let page = format!(
        "\tfield: u64 timestamp;\toffset:0;\tsize:8;\tsigned:0;\n\
         \tfield: local_t commit;\toffset:8;\tsize:{long};\tsigned:1;\n\
         \tfield: int overwrite;\toffset:8;\tsize:1;\tsigned:1;\n\
         \tfield: char data;\toffset:{start};\tsize:{size};\tsigned:1;\n"
    );
    out.str("header_page").sized64(page.as_bytes()).str("header_event").sized64(HEADER_EVENT.as_bytes());
}
