//! Which batches share each copy of a cold row.
//!
//! A copy serves uses that follow one another in one part, and goes into the pack of the first.

use std::path::Path;

use super::fit::Sharing;
use super::ordering::shift_bytes;
use super::writer::spill;
use crate::Result;
use crate::io::Io;
use crate::memory::Sorter;
use crate::rows::Packing;

const PACK_BITS: u32 = 21;
pub const MAX_PACKS: usize = 1 << PACK_BITS;

/// One batch's use of one copy. Uses sort into the order that copies have in a finished spool.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub struct Use {
    /// The first three packs that use the copy.
    users: u64,
    /// The copy's place among those that are swept into the first of them.
    pub swept: u64,
    /// The pack that uses it, and the row's place among that pack's rows.
    pub pack: u32,
    pub row: u32,
}

impl Use {
    /// The pack that holds the copy.
    pub fn holder(&self) -> usize {
        (self.users >> (2 * PACK_BITS)) as usize
    }
}

/// The copies of one column's cold rows.
pub struct Copies {
    pub uses: Sorter<Use>,
    /// For each pack, its part and how many rows it uses.
    pub parts: Vec<usize>,
    pub rows: Vec<u64>,
    /// For each part, how far behind their final places its packs are swept.
    pub shifts: Vec<u64>,
}

/// Turns `wanted`, where each pack has all its rows, into a packing of copies. Each of the two
/// results takes `memory_bytes`, and spills into `root`.
pub fn share(
    io: &Io,
    wanted: Packing,
    mut sharing: Sharing,
    root: &Path,
    memory_bytes: u64,
) -> Result<(Packing, Copies)> {
    let (table, files) = (wanted.table.clone(), wanted.file_bytes.len());
    let (parts, rows, width) = (wanted.files(), wanted.rows_in_packs(), table.row_bytes as u64);
    let mut packing = Packing::new(io, table, files, &spill(root, "copies"), memory_bytes);
    let mut uses = Sorter::new(io, &spill(root, "uses"), memory_bytes, 1);
    let (mut held, mut seen) = (vec![0; parts.len()], vec![0; parts.len()]);
    wanted.for_each_row(|row, packs| {
        let copies = sharing.take_copies(packs.len() as u64) as usize;
        for copy in 0..copies {
            let group = &packs[copy * packs.len() / copies..(copy + 1) * packs.len() / copies];
            let user = |at: usize| group.get(at).map_or(0, |&pack| pack as u64);
            let users = (0..3).fold(0, |users, at| users << PACK_BITS | user(at));
            for &pack in group {
                uses.push(Use {
                    users,
                    swept: held[group[0]],
                    pack: pack as u32,
                    row: seen[pack],
                })?;
                seen[pack] += 1;
            }
            held[group[0]] += 1;
            packing.request(row, group[0])?;
        }
        Ok(())
    })?;
    let mut sizes = vec![(0, 0); files];
    for (&part, &rows) in parts.iter().zip(&held) {
        let (largest, total) = sizes[part];
        sizes[part] = ((rows * width).max(largest), total + rows * width);
    }
    let shifts: Vec<_> =
        sizes.iter().map(|&(largest, total)| shift_bytes(largest, total)).collect();
    packing.file_bytes.clone_from(&shifts);
    parts.iter().zip(held).for_each(|(&part, rows)| packing.add_room(part, rows));
    Ok((packing, Copies { uses, parts, rows, shifts }))
}
