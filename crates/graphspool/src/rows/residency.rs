//! Which rows are in memory, as a value that never changes. A new placement makes a new one.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::{Ranking, Resident, Table, TableId};
use crate::Result;
use crate::io::{Io, Reader};
use crate::memory::Bytes;

/// The first `count` rows of a table, in the ranking's order or else its own.
#[derive(Clone, Default)]
pub struct HotSet {
    pub ranking: Option<Arc<Ranking>>,
    pub count: u64,
}

impl HotSet {
    /// Equal for equal sets, in any process.
    pub fn name(&self) -> (&str, u64) {
        let ranking = self.ranking.as_ref().filter(|_| self.count > 0);
        (ranking.map_or("", |of| &of.id), self.count)
    }

    /// Whether both count through the rows in the same order.
    pub fn has_order_of(&self, other: &Self) -> bool {
        self.ranking.as_ref().map(|of| &of.id) == other.ranking.as_ref().map(|of| &of.id)
    }

    #[inline]
    pub fn slot(&self, row: u64) -> Option<u64> {
        let slot = self.ranking.as_ref().map_or(row, |of| of.slots()[row as usize].into());
        (slot < self.count).then_some(slot)
    }
}

/// A hot set with its bytes.
#[derive(Clone, Default)]
pub struct HotRows {
    pub set: HotSet,
    memory: Memory,
}

#[derive(Clone, Default)]
enum Memory {
    #[default]
    None,
    Own(Bytes),
    Resident(Arc<Resident>),
}

impl HotRows {
    pub fn new(set: HotSet, resident: Arc<Resident>) -> Self {
        Self { set, memory: Memory::Resident(resident) }
    }

    pub(super) fn own(count: u64, bytes: Bytes) -> Self {
        Self { set: HotSet { ranking: None, count }, memory: Memory::Own(bytes) }
    }

    /// The rows, by slot.
    pub fn bytes(&self, width: usize) -> &[u8] {
        let all: &[u8] = match &self.memory {
            Memory::None => &[],
            Memory::Own(bytes) => bytes,
            Memory::Resident(resident) => (**resident).as_ref(),
        };
        &all[..self.set.count as usize * width]
    }

    pub fn row(&self, row: u64, width: usize) -> Option<&[u8]> {
        Some(&self.bytes(width)[self.set.slot(row)? as usize * width..][..width])
    }

    /// Whether every row of `table` is here, and is its own slot.
    pub fn is_all_of(&self, table: &Table) -> bool {
        self.set.ranking.is_none() && self.set.count == table.rows()
    }

    /// To be called once its bytes have been copied, and before the copy is used. It checks them,
    /// and releases again the rows that were given up meanwhile, which the copying mapped.
    pub fn finish_copy(&self, io: &Io, width: usize) -> Result<()> {
        let Memory::Resident(resident) = &self.memory else { return Ok(()) };
        let checked = resident.check(io);
        resident.release_touched(self.set.count * width as u64);
        checked
    }
}

#[derive(Default)]
pub struct Residency(pub FxHashMap<TableId, HotRows>);

impl Residency {
    pub fn of(&self, table: &Table) -> HotRows {
        table.in_own_memory().or_else(|| self.0.get(&table.id).cloned()).unwrap_or_default()
    }

    /// Whether both have the same rows in the same mappings.
    pub fn is_same(&self, other: &Self) -> bool {
        let is_same = |own: &HotRows, other: &HotRows| {
            own.set.name() == other.set.name() && std::ptr::eq(own.bytes(0), other.bytes(0))
        };
        let mut own = self.0.iter();
        self.0.len() == other.0.len()
            && own.all(|(id, own)| other.0.get(id).is_some_and(|of| is_same(own, of)))
    }
}

/// A reader, and the residency that the batch in its hands started under.
pub struct RowReader {
    reader: Reader,
    pub residency: Arc<Residency>,
}

impl RowReader {
    pub fn new(io: &Io, arena_bytes: usize) -> Self {
        Self { reader: Reader::new(io, arena_bytes), residency: Arc::default() }
    }
}

impl std::ops::Deref for RowReader {
    type Target = Reader;

    fn deref(&self) -> &Reader {
        &self.reader
    }
}

impl std::ops::DerefMut for RowReader {
    fn deref_mut(&mut self) -> &mut Reader {
        &mut self.reader
    }
}
