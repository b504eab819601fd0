//! Sets of nodes, with a bit for each node of their type.

pub struct NodeSet {
    words: Vec<u64>,
    /// How many members come before each word.
    before: Vec<u32>,
    count: u64,
}

impl NodeSet {
    pub fn new(words: Vec<u64>) -> Self {
        let mut count = 0;
        let mut counted = |word: &u64| {
            count += word.count_ones();
            count - word.count_ones()
        };
        let before = words.iter().map(&mut counted).collect();
        Self { words, before, count: count.into() }
    }

    pub fn count(&self) -> u64 {
        self.count
    }

    pub fn words(&self) -> &[u64] {
        &self.words
    }

    #[inline]
    pub fn has(&self, node: u32) -> bool {
        self.words[node as usize / 64] >> (node % 64) & 1 == 1
    }

    /// Its place among the members.
    #[inline]
    pub fn place(&self, node: u32) -> Option<u32> {
        let (at, below) = (node as usize / 64, (1 << (node % 64)) - 1);
        self.has(node).then(|| self.before[at] + (self.words[at] & below).count_ones())
    }
}
