//! Sets options in an existing version 7 file, without rewriting its data.
//!
//! Chaining one more options section to the end would be enough to add an option, but not to replace one: given two,
//! trace-cmd takes the last TIME_SHIFT and the first GUEST. So the whole list is written anew at the end of the file,
//! and only then is the header pointed at it. Until that one 8-byte write, the file is what it was.

use std::fs::{File, OpenOptions};
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom, Write};
use std::path::Path;

use super::FileOption;
use super::bytes::{Bytes, Order};
use super::layout::{MAGIC, RawOption, SECTION_COMPRESSED, options_section};
use super::option::id;

/// Above any real file: 8192 CPUs' statistics take 1.3 MB.
const MAX_OPTION_BYTES: u64 = 64 << 20;
const MAX_SECTIONS: usize = 4096;

/// Adds options to the version 7 file at `path`, where trace-cmd and KernelShark will find them.
///
/// A new TRACEID, UNAME, TIME_SHIFT or TSC2NSEC replaces the old. A new GUEST replaces one with its trace id, or one
/// with its name and no trace id. Everything else is kept. After an error the file reads as it did before.
pub fn set_options(path: &Path, options: &[FileOption]) -> io::Result<()> {
    OpenOptions::new().read(true).write(true).open(path).and_then(|file| amend(&file, options)).map_err(|error| {
        let cause =
            if error.kind() == io::ErrorKind::UnexpectedEof { "it is cut short".into() } else { error.to_string() };
        io::Error::new(error.kind(), format!("cannot add options to {}: {cause}", path.display()))
    })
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
        let mut input = Input { source: BufReader::new(file), order: Order { big_endian: false } };
        if input.bytes(MAGIC.len() as u64).ok().as_deref() != Some(MAGIC) {
            return Err(malformed("it is not a trace.dat file"));
        }
        if input.word()? != b"7" {
            return Err(malformed("it is not a version 7 file; `trace-cmd convert --file-version 7` makes one"));
        }
        input.order.big_endian = input.int(1)? != 0;
        let _long_and_page_size = input.bytes(5)?;
        let (algorithm, _library) = (input.word()?, input.word()?);
        let pointer_at = input.source.stream_position()?;

        let mut existing = Self { order: input.order, pointer_at, description: 0, options: Vec::new() };
        let mut next = input.int(8)?;
        let mut budget = MAX_OPTION_BYTES;
        for _ in 0..MAX_SECTIONS {
            input.source.seek(SeekFrom::Start(next))?;
            let (section, flags, description, size) = (input.int(2)?, input.int(2)?, input.int(4)?, input.int(8)?);
            if section != u64::from(id::DONE) || size > budget {
                return Err(malformed(format!("there is no valid options section at byte {next}")));
            }
            let mut body = input.bytes(size)?;
            if flags & u64::from(SECTION_COMPRESSED) != 0 {
                body = decompress(&algorithm, &body, budget)?;
            }
            budget -= body.len() as u64;
            existing.description = description as u32;
            next = existing.gather(&body)?;
            if next == 0 {
                return Ok(existing);
            }
        }
        Err(malformed("its chain of options never ends"))
    }

    /// Takes in one section's options, and gives the offset of the next section.
    fn gather(&mut self, body: &[u8]) -> io::Result<u64> {
        let mut input = Input { source: body, order: self.order };
        loop {
            let (id, size) = (input.int(2)? as u16, input.int(4)?);
            if id == id::DONE {
                return input.int(8);
            }
            self.options.push((id, input.bytes(size)?));
        }
    }
}

fn decompress(algorithm: &[u8], section: &[u8], limit: u64) -> io::Result<Vec<u8>> {
    let stored = section.get(8..).ok_or(io::ErrorKind::UnexpectedEof)?;
    let decoder: Box<dyn Read> = match algorithm {
        b"zstd" => Box::new(zstd::Decoder::new(stored)?),
        b"zlib" => Box::new(flate2::read::ZlibDecoder::new(stored)),
        _ => return Err(malformed("its compression is unknown")),
    };
    let mut plain = Vec::new();
    decoder.take(limit).read_to_end(&mut plain)?;
    Ok(plain)
}

struct Input<R> {
    source: R,
    order: Order,
}

impl<R: BufRead> Input<R> {
    /// Allocates only what is really there, whatever `len` claims.
    fn bytes(&mut self, len: u64) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.source.by_ref().take(len).read_to_end(&mut bytes)?;
        if bytes.len() as u64 == len { Ok(bytes) } else { Err(io::ErrorKind::UnexpectedEof.into()) }
    }

    fn int(&mut self, size: u64) -> io::Result<u64> {
        let mut bytes = self.bytes(size)?;
        if !self.order.big_endian {
            bytes.reverse();
        }
        Ok(bytes.iter().fold(0, |value, &byte| value << 8 | u64::from(byte)))
    }

    /// One of the header's short strings.
    fn word(&mut self) -> io::Result<Vec<u8>> {
        let mut word = Vec::new();
        self.source.by_ref().take(256).read_until(0, &mut word)?;
        if word.pop() == Some(0) { Ok(word) } else { Err(malformed("its header is damaged")) }
    }
}

fn malformed(message: impl Into<String>) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, message.into())
}
