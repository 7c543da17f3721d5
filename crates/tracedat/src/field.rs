//! One field of an event: where it lies in a payload, and how to read it.

use crate::bytes::{Endian, until_nul};

/// Where a field lies in its event's payload. Look it up once, then read it from any number of payloads.
/// Every read is checked, and gives `None` if the payload is too short.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Field {
    offset: u32,
    size: u32,
    shape: Shape,
    signed: bool,
    text: bool,
    endian: Endian,
    /// For a little-endian integer, its bits among the eight bytes at its offset. Otherwise 0.
    mask: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Shape {
    Scalar,
    Array,
    /// `__data_loc`: a length and an offset from the start of the payload.
    DataLoc,
    /// `__rel_loc`: a length and an offset from the end of the field.
    RelLoc,
}

impl Field {
    /// Parses a line such as `field:char comm[16]; offset:8; size:16; signed:0;` into a name and a field.
    pub(crate) fn parse(line: &str, endian: Endian) -> Option<(&str, Field)> {
        let line = line.trim_start();
        let line = line.strip_prefix("field:").or_else(|| line.strip_prefix("field special:"))?;
        let mut parts = line.split(';').map(str::trim);
        let declaration = parts.next()?;
        let offset = parts.next()?.strip_prefix("offset:")?.parse().ok()?;
        let size = parts.next()?.strip_prefix("size:")?.parse().ok()?;
        let signed = parts.next() == Some("signed:1");

        let is_array = declaration.ends_with(']');
        let named = if is_array { declaration.split('[').next()?.trim_end() } else { declaration };
        let (c_type, name) = named.split_at(named.rfind([' ', '*'])? + 1);
        let shape = match c_type {
            _ if c_type.starts_with("__data_loc") => Shape::DataLoc,
            _ if c_type.starts_with("__rel_loc") => Shape::RelLoc,
            _ if is_array || size == 0 => Shape::Array,
            _ => Shape::Scalar,
        };
        let text = shape != Shape::Scalar
            && !c_type.contains('*')
            && !c_type.contains("unsigned")
            && c_type.split([' ', '[']).any(|word| word == "char");
        let is_integer = shape == Shape::Scalar && matches!(size, 1 | 2 | 4 | 8);
        let mask = if is_integer && endian == Endian::Little { u64::MAX >> (64 - 8 * size) } else { 0 };
        Some((name, Field { offset, size, shape, signed, text, endian, mask }))
    }

    /// The field's distance from the start of the payload, in bytes.
    pub fn offset(&self) -> usize {
        self.offset as usize
    }

    /// The declared size in bytes: 4 for a `__data_loc`, 0 for an array that runs to the end of the record.
    pub fn size(&self) -> usize {
        self.size as usize
    }

    /// Whether it is declared signed.
    pub fn is_signed(&self) -> bool {
        self.signed
    }

    /// Whether it holds characters. A `char *` does not: it is an address for [`printk`](crate::TraceFile::printk).
    pub fn is_text(&self) -> bool {
        self.text
    }

    /// Whether it is an array of any type, of fixed or varying length.
    pub fn is_array(&self) -> bool {
        self.shape != Shape::Scalar
    }

    /// The value without sign extension. `None` for an array.
    #[inline(always)]
    pub fn uint(&self, payload: &[u8]) -> Option<u64> {
        // One load and a mask spare a branch on the size, which differs from field to field.
        match Endian::Little.u64(payload, self.offset()) {
            Some(word) if self.mask != 0 => Some(word & self.mask),
            _ => self.uint_by_size(payload),
        }
    }

    #[inline]
    fn uint_by_size(&self, payload: &[u8]) -> Option<u64> {
        if self.is_array() { None } else { self.endian.uint(payload, self.offset(), self.size()) }
    }

    /// The value, sign-extended if it is declared signed. `None` for an array.
    #[inline(always)]
    pub fn int(&self, payload: &[u8]) -> Option<i64> {
        let value = self.uint(payload)? as i64;
        let unused = if self.signed { 64 - 8 * self.size } else { 0 };
        Some(value << unused >> unused)
    }

    /// The field's bytes; for a `__data_loc` or `__rel_loc`, those that it points to.
    #[inline]
    pub fn bytes<'a>(&self, payload: &'a [u8]) -> Option<&'a [u8]> {
        let (start, len) = match self.shape {
            Shape::Array if self.size == 0 => return payload.get(self.offset()..),
            Shape::Scalar | Shape::Array => (self.offset(), self.size()),
            Shape::DataLoc | Shape::RelLoc => {
                let location = self.endian.u32(payload, self.offset())? as usize;
                let base = if self.shape == Shape::RelLoc { self.offset() + 4 } else { 0 };
                (base + (location & 0xffff), location >> 16)
            }
        };
        payload.get(start..)?.get(..len)
    }

    /// The [`bytes`](Self::bytes) before the first NUL.
    #[inline]
    pub fn text<'a>(&self, payload: &'a [u8]) -> Option<&'a [u8]> {
        self.bytes(payload).map(until_nul)
    }
}
