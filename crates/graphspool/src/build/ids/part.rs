//! One part of the ids: finding the distinct ones, sorting them, and translating their mentions.

use xxhash_rust::xxh3::xxh3_64;

use super::{Tape, UNKNOWN};
use crate::Result;
use crate::error::{fail, show_bytes};
use crate::io::Reader;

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
    pub rank: u128,
    pub id: Vec<u8>,
    pub part: usize,
    pub local: u32,
    pub node: u32,
}

/// An id's length and first bytes, which order most pairs of ids without a look at the rest.
fn rank(id: &[u8]) -> u128 {
    let mut bytes = [0; 16];
    let known = id.len().min(14);
    bytes[..2].copy_from_slice(&(id.len() as u16).to_be_bytes());
    bytes[2..2 + known].copy_from_slice(&id[..known]);
    u128::from_be_bytes(bytes)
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
        let mut table = Distinct::default();
        mentions.rewind()?;
        while !mentions.is_empty() {
            let mut rest = mentions.take_some(reader)?;
            while let Some((&kind, record)) = rest.split_first() {
                let id;
                (id, rest) = record[2..].split_at(length(record));
                let local = table.intern(id);
                let entry = &mut table.entries[local as usize];
                entry.is_node |= kind != REFER;
                if kind != DECLARE {
                    self.locals.append(4)?.copy_from_slice(&local.to_le_bytes());
                    continue;
                }
                if entry.node == UNKNOWN {
                    entry.node = word(rest);
                } else {
                    self.repeat.get_or_insert((entry.node, word(rest)));
                }
                rest = &rest[4..];
            }
            if table.bytes() > table_bytes {
                let had = show_bytes(table_bytes as u64);
                fail!(
                    Budget,
                    "too many distinct ids: a 256th of them outgrew {had}. Double --memory."
                );
            }
        }
        self.distinct = table.entries.len();
        let nodes =
            (0..self.distinct as u32).filter(|&local| table.entries[local as usize].is_node);
        let mut order: Vec<_> = nodes.map(|local| (rank(table.id(local)), local)).collect();
        order.sort_unstable_by(|a, b| a.0.cmp(&b.0).then_with(|| table.id(a.1).cmp(table.id(b.1))));
        for (_, local) in order {
            let id = table.id(local);
            let record = self.sorted.append(10 + id.len())?;
            record[..4].copy_from_slice(&local.to_le_bytes());
            record[4..8].copy_from_slice(&table.entries[local as usize].node.to_le_bytes());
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
        let mut node_of = vec![UNKNOWN; self.distinct];
        numbers.rewind()?;
        while !numbers.is_empty() {
            for pair in numbers.take_some(reader)?.as_chunks::<8>().0 {
                node_of[word(pair) as usize] = word(&pair[4..]);
            }
        }
        while !self.locals.is_empty() {
            for local in self.locals.take_some(reader)?.as_chunks::<4>().0 {
                nodes.append(4)?.copy_from_slice(&node_of[word(local) as usize].to_le_bytes());
            }
        }
        nodes.rewind()
    }
}

struct Entry {
    start: usize,
    bytes: u16,
    is_node: bool,
    node: u32,
}

/// A set of ids that counts them as they come, and keeps their bytes in one allocation.
#[derive(Default)]
struct Distinct {
    table: hashbrown::HashTable<u32>,
    entries: Vec<Entry>,
    text: Vec<u8>,
}

impl Distinct {
    fn id(&self, local: u32) -> &[u8] {
        let entry = &self.entries[local as usize];
        &self.text[entry.start..][..entry.bytes.into()]
    }

    #[inline]
    fn intern(&mut self, id: &[u8]) -> u32 {
        if let Some(&local) = self.table.find(xxh3_64(id), |&local| self.id(local) == id) {
            return local;
        }
        let local = self.entries.len() as u32;
        let (start, bytes) = (self.text.len(), id.len() as u16);
        self.entries.push(Entry { start, bytes, is_node: false, node: UNKNOWN });
        self.text.extend_from_slice(id);
        let mut table = std::mem::take(&mut self.table);
        table.insert_unique(xxh3_64(id), local, |&local| xxh3_64(self.id(local)));
        self.table = table;
        local
    }

    /// With room for the sort.
    fn bytes(&self) -> usize {
        self.text.len() + self.entries.len() * (size_of::<Entry>() + 48)
    }
}
