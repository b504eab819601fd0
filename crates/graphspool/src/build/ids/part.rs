//! One part of the ids: finding the distinct ones, sorting them, and translating their mentions.

use xxhash_rust::xxh3::xxh3_64;

use super::{Tape, UNKNOWN};
use crate::Result;
use crate::base::error::{fail, show_bytes};
use crate::io::Reader;
use crate::memory::{prefetch, reserve};

const PURPOSE: &str = "numbering the ids";
const GROUP: usize = 32;
const RANKED_BYTES: usize = 14;
type Rank = [u32; 4];

/// The most that `Distinct::bytes` counts for an id, beside its text.
pub const MOST_ID_BYTES: usize = 13 + 5 * size_of::<Slot>();

pub const DECLARE: u8 = 0;
pub const ADD: u8 = 1;
pub const REFER: u8 = 2;

/// One part, once its distinct ids are known. They are counted within it by *local* numbers.
pub struct Part {
    pub distinct: usize,
    /// The local number of each mention, and later its node.
    pub locals: Tape,
    /// Sorted records of a local number, a node or `UNKNOWN`, a length of two bytes, and the id.
    pub sorted: Tape,
    pub repeat: Option<(u32, u32)>,
}

pub fn word(bytes: &[u8]) -> u32 {
    u32::from_le_bytes(bytes[..4].try_into().expect("four bytes"))
}

fn length(bytes: &[u8]) -> usize {
    u16::from_le_bytes([bytes[0], bytes[1]]).into()
}

/// The least id that a part has left. The fields' order is that of the comparison.
#[derive(Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Head {
    pub rank: Rank,
    pub id: Vec<u8>,
    pub part: usize,
    pub local: u32,
    pub node: u32,
}

/// An id's length and first bytes, which order most pairs of ids without a look at the rest.
#[inline]
fn rank(id: &[u8]) -> Rank {
    let pack = |bytes: &[u8]| bytes.iter().fold(0, |packed, &byte| packed << 8 | u32::from(byte));
    let word = |at: usize, bytes: usize| match id.get(at..at + bytes) {
        Some(whole) => pack(whole),
        None => pack(id.get(at..).unwrap_or_default()),
    };
    [(id.len() as u32) << 16 | word(0, 2), word(2, 4), word(6, 4), word(10, 4)]
}

impl Head {
    pub fn advance(&mut self, sorted: &mut Tape, reader: &mut Reader) -> Result<bool> {
        if sorted.is_empty() {
            return Ok(false);
        }
        let fields = sorted.take(reader, 10)?;
        (self.local, self.node) = (word(fields), word(&fields[4..]));
        let bytes = length(&fields[8..]);
        sorted.take(reader, bytes)?.clone_into(&mut self.id);
        self.rank = rank(&self.id);
        Ok(true)
    }
}

impl Part {
    pub fn fill(
        &mut self,
        reader: &mut Reader,
        mut mentions: Tape,
        table_bytes: usize,
    ) -> Result<()> {
        let (mut table, mut locals) = (Distinct::default(), Vec::new());
        mentions.rewind()?;
        while !mentions.is_empty() {
            let (mut rest, mut group) = (mentions.take_some(reader)?, Vec::new());
            while !rest.is_empty() {
                // The slots of a group are fetched together, so that their cache misses overlap.
                table.make_room(GROUP)?;
                while let Some((&kind, record)) = rest.split_first().filter(|_| group.len() < GROUP)
                {
                    let (id, node);
                    (id, rest) = record[2..].split_at(length(record));
                    (node, rest) = rest.split_at(if kind == DECLARE { 4 } else { 0 });
                    group.push((kind, id, node, table.prepare(id)));
                }
                for (kind, id, node, key) in group.drain(..) {
                    let local = table.intern(id, key);
                    table.is_node[local as usize] |= kind != REFER;
                    let declared = &mut table.nodes[local as usize];
                    if kind != DECLARE {
                        locals.push(local);
                    } else if *declared == UNKNOWN {
                        *declared = word(node);
                    } else {
                        self.repeat.get_or_insert((*declared, word(node)));
                    }
                }
                let bytes: &[u8] = bytemuck::cast_slice(&locals);
                self.locals.append(bytes.len())?.copy_from_slice(bytes);
                locals.clear();
            }
            if table.bytes() > table_bytes {
                let had = show_bytes(table_bytes as u64);
                fail!(
                    Budget,
                    "too many distinct ids: a 256th of them outgrew {had}. Double --memory."
                );
            }
        }
        self.distinct = table.nodes.len();
        let mut order = std::mem::take(&mut table.slots);
        order.retain(|slot| slot.local != UNKNOWN && table.is_node[slot.local as usize]);
        order.sort_unstable_by(|a, b| {
            a.key.rank.cmp(&b.key.rank).then_with(|| table.id(a.local).cmp(table.id(b.local)))
        });
        for Slot { local, .. } in order {
            let id = table.id(local);
            let record = self.sorted.append(10 + id.len())?;
            record[..4].copy_from_slice(&local.to_le_bytes());
            record[4..8].copy_from_slice(&table.nodes[local as usize].to_le_bytes());
            record[8..10].copy_from_slice(&(id.len() as u16).to_le_bytes());
            record[10..].copy_from_slice(id);
        }
        self.sorted.rewind()?;
        self.locals.rewind()
    }

    pub fn translate(
        mut self,
        reader: &mut Reader,
        mut numbers: Tape,
        nodes: &mut Tape,
    ) -> Result<()> {
        let mut node_of = Vec::new();
        reserve(&mut node_of, self.distinct, PURPOSE)?;
        node_of.resize(self.distinct, UNKNOWN);
        numbers.rewind()?;
        while !numbers.is_empty() {
            for pair in numbers.take_some(reader)?.as_chunks::<8>().0 {
                node_of[word(pair) as usize] = word(&pair[4..]);
            }
        }
        while !self.locals.is_empty() {
            for locals in self.locals.take_some(reader)?.chunks(4 * GROUP) {
                let out = nodes.append(locals.len())?.as_chunks_mut::<4>().0;
                for (out, local) in out.iter_mut().zip(locals.as_chunks::<4>().0) {
                    *out = node_of[word(local) as usize].to_le_bytes();
                }
            }
        }
        nodes.rewind()
    }
}

#[derive(Clone, Copy, Default, PartialEq)]
struct Key {
    rank: Rank,
    hash: u32,
}

#[derive(Clone, Copy)]
struct Slot {
    key: Key,
    /// `UNKNOWN` in a free slot.
    local: u32,
}

/// A set of ids that counts them as they come. A short id is found by one look at its slot.
#[derive(Default)]
struct Distinct {
    slots: Vec<Slot>,
    text: Vec<u8>,
    /// By local number: where the id ends in `text`, its declared node, and whether it is a node.
    ends: Vec<usize>,
    nodes: Vec<u32>,
    is_node: Vec<bool>,
}

impl Distinct {
    fn id(&self, local: u32) -> &[u8] {
        let start = local.checked_sub(1).map_or(0, |before| self.ends[before as usize]);
        &self.text[start..self.ends[local as usize]]
    }

    /// Keeps the table at most two thirds full.
    fn make_room(&mut self, more: usize) -> Result<()> {
        let needed = (self.ends.len() + more) * 3 / 2;
        if needed > self.slots.len() {
            let free = Slot { key: Key::default(), local: UNKNOWN };
            let (mut slots, count) = (Vec::new(), needed.next_power_of_two());
            reserve(&mut slots, count, PURPOSE)?;
            slots.resize(count, free);
            let old = std::mem::replace(&mut self.slots, slots);
            for slot in old.into_iter().filter(|slot| slot.local != UNKNOWN) {
                let at = self.probe(slot.key, |_| false);
                self.slots[at] = slot;
            }
        }
        Ok(())
    }

    #[inline]
    fn prepare(&self, id: &[u8]) -> Key {
        let hash = xxh3_64(id) as u32;
        prefetch(&self.slots, hash as usize & (self.slots.len() - 1));
        Key { rank: rank(id), hash }
    }

    /// The slot with this key whose id `is_same`, or else a free one.
    #[inline]
    fn probe(&self, key: Key, is_same: impl Fn(u32) -> bool) -> usize {
        let mut at = key.hash as usize;
        loop {
            at &= self.slots.len() - 1;
            let slot = &self.slots[at];
            if slot.local == UNKNOWN || (slot.key == key && is_same(slot.local)) {
                return at;
            }
            at += 1;
        }
    }

    #[inline]
    fn intern(&mut self, id: &[u8], key: Key) -> u32 {
        let at = self.probe(key, |local| id.len() <= RANKED_BYTES || self.id(local) == id);
        if self.slots[at].local == UNKNOWN {
            self.slots[at] = Slot { key, local: self.ends.len() as u32 };
            self.text.extend_from_slice(id);
            self.ends.push(self.text.len());
            self.nodes.push(UNKNOWN);
            self.is_node.push(false);
        }
        self.slots[at].local
    }

    /// With the old slots, which live on while the table grows.
    fn bytes(&self) -> usize {
        self.text.len() + self.ends.len() * 13 + self.slots.len() * size_of::<Slot>() * 3 / 2
    }
}
