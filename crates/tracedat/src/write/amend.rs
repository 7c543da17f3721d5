//! Sets options in an existing version 7 file, without rewriting its data.
//!
//! Chaining one more options section to the end would be enough to add an option, but not to replace one: given two,
//! trace-cmd takes the last TIME_SHIFT and the first GUEST. So the whole list is written anew at the end of the file,
//! and only then is the header pointed at it. Until that one 8-byte write, the file is what it was.

use std::fs::{File, OpenOptions};
use std::io::{self, Seek, SeekFrom, Write};
use std::path::Path;

use super::FileOption;
use super::bytes::{Bytes, Order};
use super::layout::{RawOption, options_section};
use super::option::id;
use crate::Endian;
use crate::bytes::{FileCursor, read_up_to};
use crate::error::Fault;
use crate::header::{Layout, MAGIC};

/// Adds options to the version 7 file at `path`, where trace-cmd and KernelShark will find them.
///
/// A new TRACEID, UNAME, TIME_SHIFT or TSC2NSEC replaces the old. A new GUEST replaces one with its trace id, or one
/// with its name and no trace id. Everything else is kept. After an error the file reads as it did before.
pub fn set_options(path: &Path, options: &[FileOption]) -> io::Result<()> {
    OpenOptions::new()
        .read(true)
        .write(true)
        .open(path)
        .and_then(|file| amend(&file, options))
        .map_err(|error| io::Error::new(error.kind(), format!("cannot add options to {}: {error}", path.display())))
}

fn amend(mut file: &File, new: &[FileOption]) -> io::Result<()> {
    let mut old = Existing::read(file)?;
    let order = old.order;
    let new: Vec<RawOption> = new.iter().map(|option| option.encode(order)).collect();
    old.options.retain(|old| !new.iter().any(|new| replaces(new, old)));
    // trace-cmd writes an instance's BUFFER after all that describes it; keep to that.
    let at = old.options.iter().position(|(id, _)| *id == id::BUFFER).unwrap_or(old.options.len());
    old.options.splice(at..at, new);

    let end = file.seek(SeekFrom::End(0))?;
    let section = options_section(order, old.description, &old.options);
    if let Err(error) = file.write_all(&section).and_then(|()| file.sync_data()) {
        let _ = file.set_len(end);
        return Err(error);
    }
    file.seek(SeekFrom::Start(old.pointer_at))?;
    file.write_all(&Bytes::new(order).u64(end).data)
}

fn replaces((id, new): &RawOption, (old_id, old): &RawOption) -> bool {
    match *id {
        _ if id != old_id => false,
        id::TRACEID | id::UNAME | id::TIME_SHIFT | id::TSC2NSEC => true,
        id::GUEST => guest_identity(new)
            .zip(guest_identity(old))
            .is_some_and(|((name, id), (old_name, old_id))| id == old_id || (name == old_name && old_id == [0; 8])),
        _ => false,
    }
}

/// The name and the trace id of a GUEST option.
fn guest_identity(data: &[u8]) -> Option<(&[u8], &[u8])> {
    let name_len = data.iter().position(|&byte| byte == 0)?;
    Some((&data[..name_len], data.get(name_len + 1..name_len + 9)?))
}

/// The options that a file has, exactly as they are stored.
struct Existing {
    order: Order,
    /// Where the header keeps the offset of the first options section.
    pointer_at: u64,
    /// That section's description, as an offset into the file's strings.
    description: u32,
    options: Vec<RawOption>,
}

impl Existing {
    fn read(file: &File) -> io::Result<Self> {
        let mut magic = [0; MAGIC.len()];
        if read_up_to(file, 0, &mut magic)? < MAGIC.len() || magic != *MAGIC {
            return Err(malformed("it is not a trace.dat file"));
        }
        let layout = Layout::read(file).map_err(|fault| malformed(fault.cause))?;
        if layout.version != 7 {
            return Err(malformed("it is not a version 7 file; `trace-cmd convert --file-version 7` makes one"));
        }
        if let Some(damage) = layout.damage.first() {
            return Err(malformed(damage.what.as_str()));
        }
        let (pointer_at, description) = Self::first_section(file, &layout).map_err(|fault| malformed(fault.cause))?;
        let options = layout.options.into_iter().map(|option| (option.id, option.data)).collect();
        Ok(Self { order: Order { big_endian: layout.endian == Endian::Big }, pointer_at, description, options })
    }

    fn first_section(file: &File, layout: &Layout) -> Result<(u64, u32), Fault> {
        const WHAT: &str = "the file header";
        // The version, the byte order, the long size and the page size lie between the magic and the compression.
        let mut cursor = FileCursor { file, len: layout.len, endian: layout.endian, offset: MAGIC.len() as u64 + 8 };
        let (_algorithm, _library) = (cursor.string(WHAT)?, cursor.string(WHAT)?);
        let (pointer_at, section) = (cursor.offset, cursor.uint(8, WHAT)?);
        Ok((pointer_at, cursor.at(section.saturating_add(4)).uint(4, WHAT)? as u32))
    }
}

fn malformed(message: impl Into<String>) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, message.into())
}
