//! The nodes of one type in a batch, and their local ids.

use crate::memory::prefetch;

const EMPTY: u64 = u64::MAX;

/// Open addressing over `node << 32 | local id`. In a disjoint batch, the same node in two trees
/// is two entries.
#[derive(Default)]
pub struct NodeMap {
    pub nodes: Vec<u32>,
    /// The tree of each node. Empty unless the batch is disjoint.
    pub trees: Vec<u32>,
    slots: Vec<u64>,
    shift: u32,
}

impl NodeMap {
    pub fn clear(&mut self) {
        if !self.nodes.is_empty() {
            self.slots.fill(EMPTY);
        }
        self.nodes.clear();
        self.trees.clear();
    }

    pub fn bytes(&self) -> usize {
        8 * self.slots.len() + 4 * (self.nodes.len() + self.trees.len())
    }

    /// Makes room for `total` entries. It must precede `insert` and `add_seed`.
    pub fn reserve(&mut self, total: usize) {
        let wanted = (total + total / 2).next_power_of_two().max(16);
        if wanted > self.slots.len() {
            self.slots = vec![EMPTY; wanted];
            self.shift = 64 - wanted.trailing_zeros();
            (0..self.nodes.len()).for_each(|local| self.index(local));
        }
    }

    #[inline]
    fn home(&self, node: u32, tree: Option<u32>) -> usize {
        let key = u64::from(tree.unwrap_or(0)) << 32 | u64::from(node);
        let spread = key.wrapping_mul(0x9E37_79B9_7F4A_7C15);
        ((spread ^ spread >> 32).wrapping_mul(0xD6E8_FEB8_6659_FD93) >> self.shift) as usize
    }

    #[inline]
    pub fn prefetch(&self, node: u32, tree: Option<u32>) {
        prefetch(&self.slots, self.home(node, tree));
    }

    /// The local id, or the empty slot where it belongs.
    #[inline]
    fn probe(&self, node: u32, tree: Option<u32>) -> Result<u32, usize> {
        let mut at = self.home(node, tree);
        loop {
            let slot = self.slots[at];
            if slot == EMPTY {
                return Err(at);
            }
            let local = slot as u32;
            if (slot >> 32) as u32 == node && tree.is_none_or(|t| self.trees[local as usize] == t) {
                return Ok(local);
            }
            at = (at + 1) & (self.slots.len() - 1);
        }
    }

    fn index(&mut self, local: usize) {
        let node = self.nodes[local];
        if let Err(at) = self.probe(node, self.trees.get(local).copied()) {
            self.slots[at] = u64::from(node) << 32 | local as u64;
        }
    }

    pub fn find(&self, node: u32, tree: Option<u32>) -> Option<u32> {
        if self.nodes.is_empty() { None } else { self.probe(node, tree).ok() }
    }

    #[inline]
    pub fn insert(&mut self, node: u32, tree: Option<u32>) -> u32 {
        self.probe(node, tree).unwrap_or_else(|at| {
            let local = self.nodes.len() as u32;
            self.slots[at] = u64::from(node) << 32 | u64::from(local);
            self.nodes.push(node);
            self.trees.extend(tree);
            local
        })
    }

    /// A repeated seed gets a place, and neighbours, of its own. Edges leave from its first.
    pub fn add_seed(&mut self, node: u32, tree: Option<u32>) -> u32 {
        self.reserve(self.nodes.len() + 1);
        self.nodes.push(node);
        self.trees.extend(tree);
        self.index(self.nodes.len() - 1);
        self.nodes.len() as u32 - 1
    }
}
