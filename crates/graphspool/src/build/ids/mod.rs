//! Numbers the ids of one node type, which are any strings, in a fixed amount of memory.
//!
//! Every mention of an id goes to one of 256 parts by its hash, and a *route* records which. Each
//! part then finds its distinct ids alone, in a table of its own. A
//! merge of the sorted parts numbers them, and replaying the route restores the mentions' order.
//!
//! Declared ids are numbered as they came. The others follow, shortest first and then by bytes,
//! which is the numeric order for whole numbers.

mod part;

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;
use std::path::{Path, PathBuf};

use rayon::prelude::*;
use xxhash_rust::xxh3::xxh3_64;

use super::tape::Tape;
use crate::Result;
use crate::base::error::fail;
use crate::base::progress::{Monitor, Task};
use crate::io::{Extent, Io, OutputFile, Reader, Stream, folder};
use crate::memory::thread_pool;
use part::{ADD, DECLARE, Head, Part, REFER, word};

const PARTS: usize = 256;
const TRANSFER_BYTES: usize = 1 << 20;
/// The number given to a mention of an id that is no node.
const UNKNOWN: u32 = u32::MAX;
const MAX_ID_BYTES: usize = u16::MAX as usize;

/// What a mention of an id means.
#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    /// A row of the node table.
    Declare,
    /// A node, whether declared or not, unless the id is empty. Its number goes to this output.
    Add(usize),
    /// A node only if another mention makes it one.
    Refer(usize),
}

/// What `finish` found. The folder then holds `text`, `offsets` (u64), `order` (u32: the nodes,
/// sorted by id), and for each output `N` a file `nodes-N` (u32).
#[derive(Debug, Default)]
pub struct Numbering {
    pub count: u64,
    /// The first row that declares an id again, after the row that did so first.
    pub repeat: Option<(u32, u32)>,
    /// Whether every id is an `i64`, or a `u64`, spelled the one usual way.
    pub signed: bool,
    pub unsigned: bool,
}

struct Output(OutputFile, Stream);

impl Output {
    fn create(io: &Io, path: &Path) -> Result<Self> {
        let file = OutputFile::create(io, path)?;
        let stream = Stream::new(&file, Extent::default(), TRANSFER_BYTES / 4)?;
        Ok(Self(file, stream))
    }

    #[inline]
    fn push(&mut self, bytes: &[u8]) -> Result<()> {
        self.1.push(&self.0, bytes)
    }

    fn flush(&mut self) -> Result<()> {
        self.1.flush(&self.0).map(drop)
    }
}

/// The nodes' ids, in the order of their numbers.
struct Names {
    text: Output,
    offsets: Output,
    text_bytes: u64,
    found: Numbering,
}

impl Names {
    fn add(&mut self, id: &[u8]) -> Result<u32> {
        if self.found.count == u64::from(UNKNOWN) {
            fail!(Input, "a node type has more than {UNKNOWN} ids. Split it into several types.");
        }
        if self.found.signed || self.found.unsigned {
            let usual = id == b"0" || matches!(id, [b'1'..=b'9', ..] | [b'-', b'1'..=b'9', ..]);
            let text = str::from_utf8(id).ok().filter(|_| usual).unwrap_or("");
            self.found.signed &= text.parse::<i64>().is_ok();
            self.found.unsigned &= text.parse::<u64>().is_ok();
        }
        self.text.push(id)?;
        self.text_bytes += id.len() as u64;
        self.offsets.push(&self.text_bytes.to_le_bytes())?;
        self.found.count += 1;
        Ok(self.found.count as u32 - 1)
    }
}

pub struct IdMapper {
    io: Io,
    folder: PathBuf,
    memory_bytes: usize,
    threads: usize,
    /// Records of a kind, a length of two bytes, the id and, if it is declared, its node.
    mentions: Vec<Tape>,
    /// The size of each part's table if all its mentions were distinct.
    most_bytes: [usize; PARTS],
    route: Tape,
    /// The output and the number of mentions of each `push`.
    pushes: Vec<(usize, usize)>,
    names: Names,
}

impl IdMapper {
    pub fn new(io: &Io, path: &Path, memory_bytes: u64, threads: usize) -> Result<Self> {
        folder::create(path)?;
        let mut names = Names {
            text: Output::create(io, &path.join("text"))?,
            offsets: Output::create(io, &path.join("offsets"))?,
            text_bytes: 0,
            found: Numbering { signed: true, unsigned: true, ..Numbering::default() },
        };
        names.offsets.push(&0u64.to_le_bytes())?;
        let memory_bytes = memory_bytes as usize;
        let mut mapper = Self {
            io: io.clone(),
            folder: path.into(),
            memory_bytes,
            threads: threads.clamp(1, (memory_bytes >> 26).max(1)),
            mentions: Vec::new(),
            most_bytes: [0; PARTS],
            route: Tape::new(io, path.join("route"), (memory_bytes / 32).min(32 << 20)),
            pushes: Vec::new(),
            names,
        };
        mapper.mentions = (0..PARTS).map(|part| mapper.tape("mentions", part)).collect();
        Ok(mapper)
    }

    /// At most three sets of tapes are alive at once, which leaves a quarter for hash tables.
    fn tape(&self, name: &str, part: usize) -> Tape {
        let buffer_bytes = (self.memory_bytes / 4 / PARTS).min(4 << 20);
        Tape::new(&self.io, self.folder.join(format!("{name}-{part}")), buffer_bytes)
    }

    pub fn push<'a>(&mut self, role: Role, ids: impl Iterator<Item = &'a [u8]>) -> Result<()> {
        let mut count = 0;
        for id in ids {
            assert!(id.len() <= MAX_ID_BYTES, "the reader refuses longer ids");
            // A part's hash table reads the low half of the hash.
            let part = (xxh3_64(id) >> 40) as u8;
            self.most_bytes[usize::from(part)] += id.len() + part::MOST_ID_BYTES;
            let end = 3 + id.len();
            let extra = if role == Role::Declare { 4 } else { 0 };
            let record = self.mentions[usize::from(part)].append(end + extra)?;
            record[1..3].copy_from_slice(&(id.len() as u16).to_le_bytes());
            record[3..end].copy_from_slice(id);
            if role == Role::Declare {
                record[0] = DECLARE;
                record[end..].copy_from_slice(&self.names.add(id)?.to_le_bytes());
            } else {
                let adds = matches!(role, Role::Add(_)) && !id.is_empty();
                record[0] = if adds { ADD } else { REFER };
                self.route.append(1)?[0] = part;
            }
            count += 1;
        }
        if let Role::Add(output) | Role::Refer(output) = role {
            self.pushes.push((output, count));
        }
        Ok(())
    }

    pub fn finish(mut self, monitor: &Monitor, outputs: usize) -> Result<Numbering> {
        let task = monitor.task("numbering the ids", 4 * PARTS as u64, "steps");
        // Threads share the tables' memory, so there are no more than are sure to have enough.
        let largest = self.most_bytes.into_iter().max().unwrap_or(0).max(1);
        self.threads = self.threads.min(self.memory_bytes / 4 / largest).max(1);
        let pool = thread_pool(self.threads)?;
        let mentions = std::mem::take(&mut self.mentions);
        let (io, table_bytes) = (self.io.clone(), self.memory_bytes / 4 / self.threads);
        let reader = || Reader::new(&io, TRANSFER_BYTES);
        let tapes = |name| (0..PARTS).map(|part| self.tape(name, part)).collect::<Vec<_>>();
        let (locals, sorted) = (tapes("locals"), tapes("sorted"));
        let (mut numbers, mut nodes) = (tapes("numbers"), tapes("nodes"));

        let mut parts: Vec<Part> = pool.install(|| {
            let tapes = (mentions, locals, sorted).into_par_iter();
            let parts = tapes.map_init(reader, |reader, (mentions, locals, sorted)| {
                task.advance(1)?;
                let mut part = Part { distinct: 0, locals, sorted, repeat: None };
                part.fill(reader, mentions, table_bytes).map(|()| part)
            });
            parts.collect::<Result<_>>()
        })?;
        self.names.found.repeat = parts.iter().filter_map(|part| part.repeat).min_by_key(|r| r.1);
        self.merge(&mut parts, &mut numbers, &task)?;
        pool.install(|| {
            let tapes = (parts, numbers, &mut nodes).into_par_iter();
            tapes.try_for_each_init(reader, |reader, (part, numbers, nodes)| {
                task.advance(1)?;
                part.translate(reader, numbers, nodes)
            })
        })?;
        self.replay(&mut nodes, outputs, &task)?;
        Ok(self.names.found)
    }

    /// Numbers the ids that were not declared, and tells each part its nodes.
    fn merge(&mut self, parts: &mut [Part], numbers: &mut [Tape], task: &Task) -> Result<()> {
        let mut reader = Reader::new(&self.io, TRANSFER_BYTES);
        let mut order = Output::create(&self.io, &self.folder.join("order"))?;
        let step = parts.iter().map(|part| part.distinct).sum::<usize>() / PARTS + 1;
        let mut heads = BinaryHeap::new();
        for (index, part) in parts.iter_mut().enumerate() {
            let mut head = Head { part: index, ..Head::default() };
            if head.advance(&mut part.sorted, &mut reader)? {
                heads.push(Reverse(head));
            }
        }
        for done in 1.. {
            let Some(mut top) = heads.peek_mut() else { break };
            let head = &mut top.0;
            let node = if head.node == UNKNOWN { self.names.add(&head.id)? } else { head.node };
            order.push(&node.to_le_bytes())?;
            let pair = bytemuck::cast::<_, [u8; 8]>([head.local, node]);
            numbers[head.part].append(8)?.copy_from_slice(&pair);
            if !head.advance(&mut parts[head.part].sorted, &mut reader)? {
                parts[head.part].sorted.park()?;
                PeekMut::pop(top);
            }
            if done % step == 0 {
                task.advance(1)?;
            }
        }
        order.flush()?;
        self.names.text.flush()?;
        self.names.offsets.flush()
    }

    fn replay(&mut self, nodes: &mut [Tape], outputs: usize, task: &Task) -> Result<()> {
        let mut reader = Reader::new(&self.io, TRANSFER_BYTES);
        let create = |at| Output::create(&self.io, &self.folder.join(format!("nodes-{at}")));
        let mut outputs = (0..outputs).map(create).collect::<Result<Vec<_>>>()?;
        let (mut block, steps) = (Vec::new(), |done| done * PARTS / self.pushes.len());
        self.route.rewind()?;
        for (done, &(output, count)) in self.pushes.iter().enumerate() {
            block.clear();
            for _ in 0..count {
                let part = usize::from(self.route.take(&mut reader, 1)?[0]);
                block.push(word(nodes[part].take(&mut reader, 4)?));
            }
            outputs[output].push(bytemuck::cast_slice(&block))?;
            task.advance((steps(done + 1) - steps(done)) as u64)?;
        }
        outputs.iter_mut().try_for_each(Output::flush)
    }
}
