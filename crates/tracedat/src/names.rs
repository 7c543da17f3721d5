//! The three tables of names in a file: kernel symbols, task names and printk strings.

use std::collections::HashMap;

use crate::bytes::lossy;
use crate::limits;

/// The traced kernel's symbols. Empty if the file has none, or if `kptr_restrict` made every address zero.
#[derive(Debug, Default)]
pub struct Symbols {
    /// The names, each followed by a space.
    names: Vec<u8>,
    /// Addresses in order, each with the start of its name. Aliases keep the order of kallsyms.
    starts: Vec<(u64, u32)>,
}

impl Symbols {
    /// Parses lines of `address type name [module]`, reusing their memory for the names.
    pub(crate) fn parse(mut text: Vec<u8>) -> Symbols {
        let mut starts = Vec::new();
        let (mut read, mut written) = (0, 0);
        while read < text.len() && starts.len() < limits::NAMES {
            let end = memchr::memchr(b'\n', &text[read..]).map_or(text.len(), |len| read + len);
            if let Some((address, name)) = symbol(&text[read..end]) {
                starts.push((address, written as u32));
                text.copy_within(read + name.start..read + name.end, written);
                written += name.len() + 1;
                text[written - 1] = b' ';
            }
            read = end + 1;
        }
        text.truncate(written);
        text.shrink_to_fit();
        // The kernel's own symbols are in order already, which a stable sort exploits.
        starts.sort_by_key(|&(address, _)| address);
        starts.shrink_to_fit();
        Symbols { names: text, starts }
    }

    /// Whether no address can be resolved.
    pub fn is_empty(&self) -> bool {
        self.starts.is_empty()
    }

    /// The function that holds `address`.
    pub fn resolve(&self, address: u64) -> Option<&str> {
        self.locate(address).map(|(name, _)| name)
    }

    /// The function that holds `address`, and the offset into it.
    pub fn locate(&self, address: u64) -> Option<(&str, u64)> {
        // kallsyms has no sizes. Past this, the address is rather in a module that the table lacks.
        const LARGEST_FUNCTION: u64 = 1 << 20;
        let after = self.starts.partition_point(|&(start, _)| start <= address);
        let start = self.starts[..after].last()?.0;
        let first_alias = self.starts[..after].partition_point(|&(alias, _)| alias < start);
        let name = self.name(self.starts[first_alias].1)?;
        (address - start < LARGEST_FUNCTION).then_some((name, address - start))
    }

    /// Every symbol with its address, in order of address.
    pub fn iter(&self) -> impl Iterator<Item = (u64, &str)> {
        self.starts.iter().filter_map(|&(address, name)| Some((address, self.name(name)?)))
    }

    fn name(&self, start: u32) -> Option<&str> {
        let rest = &self.names[start as usize..];
        str::from_utf8(&rest[..memchr::memchr(b' ', rest)?]).ok()
    }
}

/// The address on a line of kallsyms, and where its name is.
fn symbol(line: &[u8]) -> Option<(u64, std::ops::Range<usize>)> {
    const DIGITS: [u8; 256] = {
        let mut digits = [0xff; 256];
        let mut value = 0;
        while value < 16 {
            digits[b"0123456789abcdef"[value] as usize] = value as u8;
            digits[b"0123456789ABCDEF"[value] as usize] = value as u8;
            value += 1;
        }
        digits
    };
    let width = if line.get(16) == Some(&b' ') && line[8] != b' ' { 16 } else { memchr::memchr(b' ', line)? };
    let (mut address, mut seen) = (0u64, 0);
    for &byte in &line[..width] {
        let digit = DIGITS[usize::from(byte)];
        address = address << 4 | u64::from(digit);
        seen |= digit;
    }
    let [b' ', kind, b' ', rest @ ..] = &line[width..] else { return None };
    let len = memchr::memchr2(b'\t', b' ', rest).unwrap_or(rest.len());
    // Absolute symbols are per-CPU offsets, and Arm's `$x` and `$d` only mark code and data.
    let wanted = seen < 16 && address != 0 && !matches!(kind, b'a' | b'A') && len > 0 && rest[0] != b'$';
    wanted.then_some((address, width + 3..width + 3 + len))
}

fn lines(text: &[u8]) -> impl Iterator<Item = String> {
    text.split(|&byte| byte == b'\n').take(limits::NAMES).map(lossy)
}

/// Parses lines of `pid comm`.
pub(crate) fn task_names(text: &[u8]) -> HashMap<i32, String> {
    let entry = |line: String| line.split_once(' ').and_then(|(pid, comm)| Some((pid.parse().ok()?, comm.to_owned())));
    lines(text).filter_map(entry).collect()
}

/// Parses lines of `0xaddress : "string"`.
pub(crate) fn printk_strings(text: &[u8]) -> HashMap<u64, String> {
    let entry = |line: String| {
        let (address, string) = line.split_once(" : ")?;
        let string = string.strip_prefix('"')?.strip_suffix('"')?;
        let address = u64::from_str_radix(address.trim_start_matches("0x"), 16).ok()?;
        Some((address, string.strip_suffix("\\n").unwrap_or(string).to_owned()))
    };
    lines(text).filter_map(entry).collect()
}
