//! Checked reads of integers and strings, from memory and from a file that may shrink under us.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use crate::error::Fault;

/// The byte order of the machine that was traced.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Endian {
    /// Least significant byte first.
    #[default]
    Little,
    /// Most significant byte first.
    Big,
}

macro_rules! integer_at {
    ($name:ident) => {
        #[inline(always)]
        pub(crate) fn $name(self, bytes: &[u8], at: usize) -> Option<$name> {
            let bytes = *bytes.get(at..)?.first_chunk()?;
            Some(match self {
                Endian::Little => $name::from_le_bytes(bytes),
                Endian::Big => $name::from_be_bytes(bytes),
            })
        }
    };
}

impl Endian {
    integer_at!(u16);
    integer_at!(u32);
    integer_at!(u64);

    /// An unsigned integer of 1, 2, 4 or 8 bytes.
    #[inline(always)]
    pub(crate) fn uint(self, bytes: &[u8], at: usize, size: usize) -> Option<u64> {
        match size {
            8 => self.u64(bytes, at),
            4 => self.u32(bytes, at).map(u64::from),
            2 => self.u16(bytes, at).map(u64::from),
            1 => bytes.get(at).copied().map(u64::from),
            _ => None,
        }
    }
}

/// The bytes before the first NUL.
#[inline]
pub(crate) fn until_nul(bytes: &[u8]) -> &[u8] {
    &bytes[..memchr::memchr(0, bytes).unwrap_or(bytes.len())]
}

pub(crate) fn lossy(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

/// Reads forward through bytes in memory. `None` means that they ran out.
#[derive(Clone)]
pub(crate) struct Cursor<'a> {
    pub rest: &'a [u8],
    endian: Endian,
}

impl<'a> Cursor<'a> {
    pub fn new(bytes: &'a [u8], endian: Endian) -> Self {
        Cursor { rest: bytes, endian }
    }

    pub fn take(&mut self, len: u64) -> Option<&'a [u8]> {
        self.rest.split_off(..usize::try_from(len).ok()?)
    }

    pub fn u16(&mut self) -> Option<u16> {
        self.endian.u16(self.take(2)?, 0)
    }

    pub fn u32(&mut self) -> Option<u32> {
        self.endian.u32(self.take(4)?, 0)
    }

    pub fn u64(&mut self) -> Option<u64> {
        self.endian.u64(self.take(8)?, 0)
    }

    /// Bytes that follow their 64-bit length.
    pub fn sized(&mut self) -> Option<&'a [u8]> {
        let len = self.u64()?;
        self.take(len)
    }

    /// A NUL-terminated string.
    pub fn string(&mut self) -> Option<String> {
        let len = memchr::memchr(0, self.rest)?;
        self.take(len as u64 + 1).map(|bytes| lossy(&bytes[..len]))
    }
}

/// Fills as much of `buffer` as the file has at `offset`, and returns how much that was.
pub(crate) fn read_up_to(file: &File, offset: u64, buffer: &mut [u8]) -> io::Result<usize> {
    // pread takes a signed offset, and rejects a larger one instead of reporting the end of the file.
    if offset > i64::MAX as u64 / 2 {
        return Ok(0);
    }
    let mut filled = 0;
    while filled < buffer.len() {
        match file.read_at(&mut buffer[filled..], offset + filled as u64) {
            Ok(0) => break,
            Ok(count) => filled += count,
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
    Ok(filled)
}

/// Reads forward through the headers of a file. `what` names the thing being read, for the error.
#[derive(Clone, Copy)]
pub(crate) struct FileCursor<'a> {
    pub file: &'a File,
    /// The length of the file when it was opened.
    pub len: u64,
    pub endian: Endian,
    pub offset: u64,
}

impl FileCursor<'_> {
    pub fn at(self, offset: u64) -> Self {
        FileCursor { offset, ..self }
    }

    fn cut_off(&self, what: &str) -> Fault {
        Fault::corrupt(format!("the file is cut off at byte {}, before the end of {what}", self.len))
    }

    pub fn skip(&mut self, len: u64, what: &str) -> Result<(), Fault> {
        self.offset = self.offset.checked_add(len).filter(|&end| end <= self.len).ok_or_else(|| self.cut_off(what))?;
        Ok(())
    }

    /// The caller has checked `len` against a limit.
    pub fn bytes(&mut self, len: usize, what: &str) -> Result<Vec<u8>, Fault> {
        let start = self.offset;
        self.skip(len as u64, what)?;
        let mut bytes = vec![0; len];
        if read_up_to(self.file, start, &mut bytes)? < len {
            return Err(Fault::corrupt(format!("the file shrank while {what} was being read")));
        }
        Ok(bytes)
    }

    /// An unsigned integer of 1, 2, 4 or 8 bytes.
    pub fn uint(&mut self, size: usize, what: &str) -> Result<u64, Fault> {
        let bytes = self.bytes(size, what)?;
        self.endian.uint(&bytes, 0, size).ok_or_else(|| self.cut_off(what))
    }

    /// A short NUL-terminated string.
    pub fn string(&mut self, what: &str) -> Result<String, Fault> {
        let mut bytes = [0; 256];
        let filled = read_up_to(self.file, self.offset, &mut bytes)?;
        let text = until_nul(&bytes[..filled]);
        if text.len() == bytes.len() {
            return Err(Fault::corrupt(format!("a name in {what}, at byte {}, has no end", self.offset)));
        }
        self.skip(text.len() as u64 + 1, what)?;
        Ok(lossy(text))
    }
}
