//! The numbers that name a task, a CPU and a vCPU. Each has its own type, because a trace is full of
//! small integers that look alike: a host CPU 0, two VMs that both have a "vcpu 0", and pid 0.

use std::marker::PhantomData;
use std::ops::{Index, IndexMut};

/// A task's id. It is negative when a text trace has no task column.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Pid(pub i32);

impl Pid {
    pub const IDLE: Self = Self(0);
    pub const UNKNOWN: Self = Self(-1);

    /// Whether it names one task, as neither the idle task's id nor an unknown one does.
    pub fn is_task(self) -> bool {
        self.0 > 0
    }

    pub fn is_known(self) -> bool {
        self.0 >= 0
    }

    /// The number for a report.
    pub fn known(self) -> Option<i32> {
        self.is_known().then_some(self.0)
    }

    /// The id as a key, for the tables that also hold timers by their address.
    #[inline]
    pub fn key(self) -> u64 {
        self.0 as u64
    }

    pub fn of_key(key: u64) -> Self {
        Self(key as i32)
    }
}

/// A CPU, as the kernel that logged the event numbers it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct CpuId(pub u32);

/// A vCPU thread of the host, numbered across all VMs in the order in which they were met.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct VcpuIndex(u32);

/// A VM, numbered as in the engine's setup. VMs that only the events show come after those.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct VmIndex(pub usize);

/// One CPU of one VM.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct GuestCpu {
    pub vm: VmIndex,
    pub cpu: CpuId,
}

/// A number that counts from 0 without wide gaps, and so can index a [`Table`].
pub(crate) trait Dense: Copy {
    fn new(number: u32) -> Self;
    fn position(self) -> usize;
}

impl Dense for CpuId {
    fn new(number: u32) -> Self {
        Self(number)
    }

    fn position(self) -> usize {
        self.0 as usize
    }
}

impl Dense for VcpuIndex {
    fn new(number: u32) -> Self {
        Self(number)
    }

    fn position(self) -> usize {
        self.0 as usize
    }
}

impl Dense for VmIndex {
    fn new(number: u32) -> Self {
        Self(number as usize)
    }

    fn position(self) -> usize {
        self.0
    }
}

/// One `T` for each `K` up to the highest that was used.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Table<K, T>(Vec<T>, PhantomData<K>);

impl<K, T> Default for Table<K, T> {
    fn default() -> Self {
        Self(Vec::new(), PhantomData)
    }
}

impl<K, T> FromIterator<T> for Table<K, T> {
    fn from_iter<I: IntoIterator<Item = T>>(values: I) -> Self {
        Self(values.into_iter().collect(), PhantomData)
    }
}

impl<K: Dense, T> Table<K, T> {
    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    #[inline]
    pub fn get(&self, key: K) -> Option<&T> {
        self.0.get(key.position())
    }

    #[inline]
    pub fn get_mut(&mut self, key: K) -> Option<&mut T> {
        self.0.get_mut(key.position())
    }

    /// The value for `key`. The table grows to hold it, so a key from a file must have been bounded.
    #[inline]
    pub fn slot(&mut self, key: K) -> &mut T
    where
        T: Default,
    {
        self.slot_with(key, T::default)
    }

    #[inline]
    pub fn slot_with(&mut self, key: K, new: impl FnMut() -> T) -> &mut T {
        if key.position() >= self.0.len() {
            self.0.resize_with(key.position() + 1, new);
        }
        &mut self[key]
    }

    pub fn push(&mut self, value: T) -> K {
        self.0.push(value);
        K::new(self.0.len() as u32 - 1)
    }

    /// Removes a value. The keys of the later ones fall by one.
    pub fn remove(&mut self, key: K) -> T {
        self.0.remove(key.position())
    }

    /// The keys so far. The table may be changed while they are walked.
    pub fn keys(&self) -> impl Iterator<Item = K> + use<K, T> {
        (0..self.0.len() as u32).map(K::new)
    }

    pub fn values(&self) -> std::slice::Iter<'_, T> {
        self.0.iter()
    }

    pub fn values_mut(&mut self) -> std::slice::IterMut<'_, T> {
        self.0.iter_mut()
    }

    pub fn iter(&self) -> impl Iterator<Item = (K, &T)> {
        self.keys().zip(&self.0)
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = (K, &mut T)> {
        self.keys().zip(&mut self.0)
    }
}

impl<K: Dense, T> Index<K> for Table<K, T> {
    type Output = T;

    #[inline]
    fn index(&self, key: K) -> &T {
        &self.0[key.position()]
    }
}

impl<K: Dense, T> IndexMut<K> for Table<K, T> {
    #[inline]
    fn index_mut(&mut self, key: K) -> &mut T {
        &mut self.0[key.position()]
    }
}
