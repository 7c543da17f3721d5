//! Event formats: the text of tracefs' `events/SYSTEM/NAME/format`, as each file carries it.

use std::sync::OnceLock;

use rustc_hash::FxHashMap;

use crate::bytes::Endian;
use crate::field::Field;
use crate::{limits, print_fmt};

/// The layout of one kind of event in one file.
#[derive(Clone, Debug)]
pub struct Format {
    /// What [`Record::id`](crate::Record::id) is for these events. It differs between files.
    pub id: u16,
    /// The system, such as `sched`.
    pub system: String,
    /// The name, such as `sched_switch`.
    pub name: String,
    /// What follows `print fmt: `.
    pub print_fmt: String,
    /// The whole format, as it is stored.
    pub text: String,
    endian: Endian,
    /// Parsed on first use: a file can have thousands of formats, of which a few dozen matter.
    fields: OnceLock<Vec<(String, Field)>>,
}

impl Format {
    /// Parses the text of a `format` file. `None` if it has no name or no id.
    pub fn parse(system: &str, text: &str, endian: Endian) -> Option<Format> {
        let value = |key| text.lines().take(4).find_map(|line| line.strip_prefix(key)).map(str::trim);
        let print_fmt = memchr::memmem::find(text.as_bytes(), b"\nprint fmt:").map(|at| text[at + 11..].trim());
        Some(Format {
            id: value("ID:")?.parse().ok()?,
            system: system.to_owned(),
            name: value("name:")?.to_owned(),
            print_fmt: print_fmt.unwrap_or_default().to_owned(),
            text: text.to_owned(),
            endian,
            fields: OnceLock::new(),
        })
    }

    /// Every field with its name, in order, starting with the `common_` ones.
    pub fn fields(&self) -> &[(String, Field)] {
        self.fields.get_or_init(|| {
            let lines = self.text.lines().take_while(|line| !line.starts_with("print fmt:"));
            let fields = lines.filter_map(|line| Field::parse(line, self.endian));
            fields.take(limits::FIELDS).map(|(name, field)| (name.to_owned(), field)).collect()
        })
    }

    /// The field of this name.
    pub fn field(&self, name: &str) -> Option<Field> {
        self.fields().iter().find(|(known, _)| known == name).map(|&(_, field)| field)
    }

    /// The table of each `__print_symbolic` in the print format, in order. Entries whose value is not a constant
    /// expression, such as an enum that the kernel left unresolved, are left out.
    pub fn symbolic_tables(&self) -> Vec<Vec<(u64, String)>> {
        print_fmt::symbolic_tables(&self.print_fmt)
    }
}

/// All the formats of one file.
#[derive(Clone, Debug, Default)]
pub struct Formats {
    all: Vec<Format>,
    by_id: FxHashMap<u16, usize>,
}

impl Formats {
    /// The first format of an id stands.
    pub(crate) fn add(&mut self, format: Format) {
        self.by_id.entry(format.id).or_insert_with(|| {
            self.all.push(format);
            self.all.len() - 1
        });
    }

    /// The format of `system:name`.
    pub fn find(&self, system: &str, name: &str) -> Option<&Format> {
        self.all.iter().find(|format| format.name == name && format.system == system)
    }

    /// The format of a record's id.
    pub fn by_id(&self, id: u16) -> Option<&Format> {
        self.by_id.get(&id).map(|&index| &self.all[index])
    }

    /// Every format, in the file's order.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = &Format> {
        self.all.iter()
    }
}
