//! The choice of a product's shape. It is arithmetic only.

use serde::Deserialize;

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
pub struct Shape {
    /// How many places of a row a slice has. The last may have fewer.
    pub slice_width: usize,
    /// For tiles, how many rows of the result are summed at once.
    pub block_rows: Option<u64>,
    /// Whether the first read of `X` writes a copy in slices, for the later ones.
    pub copies: bool,
}

#[derive(Clone, Copy)]
pub struct Sizes {
    pub rows: u64,
    pub columns: u64,
    pub edges: u64,
    pub width: usize,
    /// Of a number of `X`, of one of the result, of a source's scale, and of an edge's weight.
    pub item_bytes: u64,
    pub result_item_bytes: u64,
    pub scale_bytes: u64,
    pub weight_bytes: u64,
    /// What one read of `X` takes. `None` if it can be read only once.
    pub stored_bytes: Option<u64>,
    /// Slices whose width is a multiple of this are written in whole pages.
    pub page_width: usize,
    pub threads: usize,
}

/// In bytes a second.
#[derive(Clone, Copy)]
pub struct Speeds {
    pub input: f64,
    pub temporary_read: f64,
    pub temporary_write: f64,
}

impl Speeds {
    pub const ASSUMED: Self = Self { input: 800e6, temporary_read: 800e6, temporary_write: 600e6 };
}

/// What a core takes for an edge in one slice, and for each number of it.
const EDGE_S: (f64, f64) = (5e-9, 0.2e-9);
const TILE_EDGE_S: (f64, f64) = (14e-9, 0.6e-9);
const SORT_EDGE_S: f64 = 60e-9;
const ROW_S: f64 = 15e-9;

impl Sizes {
    pub fn whole_bytes(&self) -> u64 {
        self.columns * (self.width as u64 * self.item_bytes + self.scale_bytes)
    }

    /// The least width that gives as few slices as `widest` does, made round where that is cheap.
    fn even_width(&self, widest: usize) -> usize {
        let even = self.width.div_ceil(self.width.div_ceil(widest));
        let units = [self.page_width.max(8), self.page_width];
        let rounded =
            units.iter().map(|&unit| even.next_multiple_of(unit)).find(|&of| of <= widest);
        let below = widest / self.page_width * self.page_width;
        rounded.unwrap_or(if 4 * below >= 3 * widest { below } else { even })
    }

    /// The shapes that fit in `room_bytes`. There is always one.
    fn shapes(&self, room_bytes: u64) -> impl Iterator<Item = Shape> {
        let widest = (room_bytes / self.columns.max(1)).saturating_sub(self.scale_bytes);
        let widest = ((widest / self.item_bytes) as usize).min(self.width);
        let sliced = (widest > 0).then(|| (self.even_width(widest), None));
        let widths = std::iter::successors(Some(self.width), |&of| (of > 1).then(|| of * 3 / 4));
        let tiled = widths.map(move |widest| {
            let width = self.even_width(widest);
            let blocks = self.rows.div_ceil((room_bytes / (8 * width as u64)).max(1));
            (width, Some(self.rows.div_ceil(blocks)))
        });
        sliced.into_iter().chain(tiled).flat_map(|(slice_width, block_rows)| {
            [false, true].map(|copies| Shape { slice_width, block_rows, copies })
        })
    }

    /// The bytes read of `X`, and read and written elsewhere. `None` if `X` cannot be read so.
    fn traffic(&self, shape: &Shape) -> Option<[f64; 3]> {
        let slices = self.width.div_ceil(shape.slice_width) as f64;
        let blocks = shape.block_rows.map_or(1, |of| self.rows.div_ceil(of)) as f64;
        let whole = (self.columns * self.width as u64 * self.item_bytes) as f64;
        let result = (self.rows * self.width as u64 * self.result_item_bytes) as f64;
        let later = (slices - 1.0) / slices;
        let (reads, mut read, mut written) = match shape.copies {
            true if blocks > 1.0 => (1.0, whole * (blocks - 1.0 / slices), whole),
            true => (1.0, whole * later, whole * later),
            false => (slices * blocks, 0.0, 0.0),
        };
        let edge_bytes = self.weight_bytes + if shape.block_rows.is_some() { 8 } else { 4 };
        let edges = (self.edges * edge_bytes) as f64;
        read += result * later + slices * (edges + 16.0 * self.rows as f64);
        written += result * later + result;
        if shape.block_rows.is_some() {
            read += edges + slices * blocks * (2 * self.scale_bytes * self.columns) as f64;
            written += edges;
        }
        let stored = self.stored_bytes.or((reads == 1.0).then_some(0))?;
        Some([reads * stored as f64, read, written])
    }

    pub fn seconds(&self, shape: &Shape, speeds: Speeds) -> Option<f64> {
        let [input, read, written] = self.traffic(shape)?;
        let disk_s =
            input / speeds.input + read / speeds.temporary_read + written / speeds.temporary_write;
        let ((edge_s, number_s), sort_s) =
            if shape.block_rows.is_some() { (TILE_EDGE_S, SORT_EDGE_S) } else { (EDGE_S, 0.0) };
        let slices = self.width.div_ceil(shape.slice_width) as f64;
        let each_edge_s = sort_s + slices * edge_s + self.width as f64 * number_s;
        let work_s = self.edges as f64 * each_edge_s + self.rows as f64 * slices * ROW_S;
        Some(disk_s + work_s / self.threads as f64)
    }

    /// The quickest shape. There must be rows, and places in them.
    pub fn choose(&self, room_bytes: u64, speeds: Speeds) -> Shape {
        let timed = self.shapes(room_bytes).filter_map(|of| Some((self.seconds(&of, speeds)?, of)));
        timed.min_by(|a, b| a.0.total_cmp(&b.0)).expect("tiles of a copy always serve").1
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::random::Random;

    fn graph(nodes: u64, degree: u64, width: usize, item_bytes: u64) -> Sizes {
        Sizes {
            rows: nodes,
            columns: nodes,
            edges: nodes * degree,
            width,
            item_bytes,
            result_item_bytes: item_bytes,
            scale_bytes: 0,
            weight_bytes: 0,
            stored_bytes: Some(nodes * width as u64 * item_bytes),
            page_width: 1,
            threads: 2,
        }
    }

    #[test]
    fn every_choice_fits_and_reads_a_fed_input_once() {
        let mut random = Random::new(&[3]);
        for _ in 0..3000 {
            let [nodes, rows, width, room] = [28, 28, 11, 34].map(|bits| {
                let bits = 1 + random.below(bits);
                1 + random.below(1 << bits)
            });
            let mut sizes = graph(nodes, random.below(50), width as usize, 1 << random.below(4));
            (sizes.rows, sizes.scale_bytes) = (rows, 4 * random.below(3));
            sizes.page_width = 1 << random.below(6);
            sizes.stored_bytes.take_if(|_| random.below(2) == 0);
            let room = room + 8 * width;
            let Shape { slice_width, block_rows, copies } = sizes.choose(room, Speeds::ASSUMED);
            let held = match block_rows {
                Some(block_rows) => block_rows * 8 * slice_width as u64,
                None => nodes * (slice_width as u64 * sizes.item_bytes + sizes.scale_bytes),
            };
            assert!(held <= room && (1..=width as usize).contains(&slice_width));
            let is_one_read = slice_width == sizes.width && block_rows.is_none_or(|of| of == rows);
            assert!(copies || is_one_read || sizes.stored_bytes.is_some());
        }
    }

    #[test]
    fn the_shape_follows_the_budget_and_the_disk() {
        let (cite, speeds) = (graph(1_000_000, 20, 768, 2), Speeds::ASSUMED);
        let sliced = |slice_width, copies| Shape { slice_width, block_rows: None, copies };
        assert_eq!(cite.choose(2 << 30, speeds), sliced(768, false));
        assert_eq!(cite.choose(200_000_000, speeds), sliced(96, true));
        let slow_writes = Speeds { temporary_write: 50e6, ..speeds };
        assert_eq!(cite.choose(200_000_000, slow_writes), sliced(96, false));
        // Tiles of whole rows read `X` 31 times, but write no unfinished results.
        let slower_writes = Speeds { temporary_write: 20e6, ..speeds };
        let whole_rows = Shape { slice_width: 768, block_rows: Some(32_259), copies: false };
        assert_eq!(cite.choose(200_000_000, slower_writes), whole_rows);
        assert!(cite.choose(1_000_000, speeds).block_rows.is_some());
        let few_rows = Sizes { rows: 10_000, edges: 200_000, ..cite };
        assert_eq!(few_rows.choose(200_000_000, speeds).block_rows, Some(10_000));
    }
}
