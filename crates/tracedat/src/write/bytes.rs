//! Integers and strings in the byte order of the file being written.

/// A file's byte order.
#[derive(Debug, Clone, Copy)]
pub(super) struct Order {
    pub big_endian: bool,
}

impl Order {
    /// Fills `slot`, of at most 8 bytes, with the low bytes of `value`.
    #[inline]
    pub fn store(self, slot: &mut [u8], value: u64) {
        let size = slot.len();
        // Fixed sizes compile to one store; a variable one would call memcpy for every field.
        match (self.big_endian, size) {
            (false, 8) => slot.copy_from_slice(&value.to_le_bytes()),
            (false, 4) => slot.copy_from_slice(&(value as u32).to_le_bytes()),
            (false, _) => slot.copy_from_slice(&value.to_le_bytes()[..size]),
            (true, _) => slot.copy_from_slice(&value.to_be_bytes()[8 - size..]),
        }
    }
}

/// A growing run of packed values.
pub(super) struct Bytes {
    order: Order,
    pub data: Vec<u8>,
}

impl Bytes {
    pub fn new(order: Order) -> Self {
        Self { order, data: Vec::new() }
    }

    pub fn len(&self) -> u64 {
        self.data.len() as u64
    }

    fn int(&mut self, value: u64, size: usize) -> &mut Self {
        let start = self.data.len();
        self.data.resize(start + size, 0);
        self.order.store(&mut self.data[start..], value);
        self
    }

    pub fn u16(&mut self, value: u16) -> &mut Self {
        self.int(value.into(), 2)
    }

    pub fn u32(&mut self, value: u32) -> &mut Self {
        self.int(value.into(), 4)
    }

    pub fn u64(&mut self, value: u64) -> &mut Self {
        self.int(value, 8)
    }

    pub fn raw(&mut self, bytes: &[u8]) -> &mut Self {
        self.data.extend_from_slice(bytes);
        self
    }

    /// A NUL-terminated string. A NUL inside it would shift all that follows, so the text ends there.
    pub fn str(&mut self, text: &str) -> &mut Self {
        self.data.extend(text.bytes().take_while(|&byte| byte != 0));
        self.raw(&[0])
    }

    /// Bytes behind their 32-bit length.
    pub fn sized32(&mut self, bytes: &[u8]) -> &mut Self {
        self.u32(bytes.len() as u32).raw(bytes)
    }

    /// Bytes behind their 64-bit length.
    pub fn sized64(&mut self, bytes: &[u8]) -> &mut Self {
        self.u64(bytes.len() as u64).raw(bytes)
    }

    /// Overwrites a 64-bit value written earlier.
    pub fn patch64(&mut self, at: u64, value: u64) {
        self.order.store(&mut self.data[at as usize..][..8], value);
    }
}
