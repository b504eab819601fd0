//! What a product would take, by the planner's own arithmetic.

use serde::{Deserialize, Serialize};

use super::Means;
use super::plan::{Sizes, Speeds};

/// A product that is not at hand. It has rows, and places in them.
#[derive(Deserialize)]
pub struct Outline {
    rows: u64,
    columns: u64,
    edges: u64,
    width: usize,
    item_bytes: u64,
    result_item_bytes: u64,
    /// In bytes a second: reading `X`, and reading and writing temporary files.
    speeds: [f64; 3],
}

#[derive(Serialize)]
pub struct Cost {
    seconds: f64,
    /// With the result.
    temporary_bytes: u64,
    memory_bytes: u64,
}

impl Outline {
    pub fn cost(&self, means: &Means) -> Cost {
        let &Self { rows, columns, edges, width, item_bytes, result_item_bytes, speeds } = self;
        let [input, temporary_read, temporary_write] = speeds;
        let speeds = Speeds { input, temporary_read, temporary_write };
        let input_bytes = columns * width as u64 * item_bytes;
        let sizes = Sizes {
            rows,
            columns,
            edges,
            width,
            item_bytes,
            result_item_bytes,
            scale_bytes: 4,
            weight_bytes: 0,
            stored_bytes: Some(input_bytes),
            page_width: 1,
            threads: means.threads.max(1),
        };
        let shape = sizes.choose(means.room_bytes(), speeds);
        let edge_bytes = if shape.block_rows.is_some() { 12 } else { 4 };
        Cost {
            seconds: sizes.seconds(&shape, speeds).expect("a chosen shape has a time"),
            temporary_bytes: rows * width as u64 * result_item_bytes
                + u64::from(shape.copies) * input_bytes
                + edges * edge_bytes,
            memory_bytes: sizes.whole_bytes().min(means.memory_bytes),
        }
    }
}
