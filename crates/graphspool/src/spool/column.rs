//! Writing the rows of one column: its hot file, and each part's packs.

use std::path::Path;

use super::Part;
use super::ordering::{Ordered, Ordering};
use super::sharing::{Copies, share};
use super::writer::{Order, Progress, part_name, seal, spill};
use crate::Result;
use crate::base::error::Kind;
use crate::io::{Extent, Io, OutputFile, folder};
use crate::rows::{Checkpoints, HotSet, Packing, Sink, Sweep, Swept, Table};
use crate::store::ArrayEntry;

const MAX_PACKER_BYTES: u64 = 512 << 20;

pub struct ColumnWriter<'a> {
    pub io: &'a Io,
    pub root: &'a Path,
    pub order: &'a Order<'a>,
    pub column: usize,
    pub hot: &'a HotSet,
}

impl ColumnWriter<'_> {
    /// Adds its arrays to `parts`, and returns that of the hot rows.
    pub fn run(
        &self,
        mut packing: Packing,
        progress: &mut Progress,
        parts: &mut [Part],
    ) -> Result<ArrayEntry> {
        let (&Self { io, root, column, .. }, table) = (self, packing.table.clone());
        let mut files = self.open_in_parts("packs", OutputFile::resume)?;
        files.push(OutputFile::resume(io, &root.join(format!("hot{column}.bin")))?);
        let (mut memory_bytes, mut copies) = (self.order.working_bytes / 4, None);
        if let Some(sharing) = progress.fit.sharing[column] {
            let shared = share(io, packing, sharing, root, memory_bytes / 4)?;
            (packing, copies, memory_bytes) = (shared.0, Some(shared.1), memory_bytes / 2);
        }
        let homes = packing.files();
        let mut hot = self.sweep(packing, &files, progress, memory_bytes.min(MAX_PACKER_BYTES))?;
        let packs = hot.split_off(hot.len() - homes.len());
        let (mut extents, mut places) = (vec![Vec::new(); parts.len()], Vec::new());
        match copies {
            None => homes.iter().zip(packs).for_each(|(&part, pack)| extents[part].push(pack)),
            Some(copies) => {
                places = self.order_copies(copies, (&table, &packs), &files, progress)?;
                let written = &progress.ordered[column].written;
                extents = written.iter().map(|extent| vec![extent.clone()]).collect();
            }
        }
        let mut places = places.into_iter();
        for ((part, file), extents) in parts.iter_mut().zip(&files).zip(extents) {
            part.packs.push(seal(root, file, Some(&table), extents)?);
            part.places.push(places.next());
        }
        seal(root, &files[parts.len()], Some(&table), hot)
    }

    fn open_in_parts(
        &self,
        name: &str,
        open: fn(&Io, &Path) -> Result<OutputFile>,
    ) -> Result<Vec<OutputFile>> {
        let path =
            |part| self.root.join(part_name(part)).join(format!("{name}{}.bin", self.column));
        (0..self.order.parts).map(|part| open(self.io, &path(part))).collect()
    }

    fn save(&self, files: &[OutputFile], progress: &Progress) -> Result<()> {
        let Self { io, root, order, .. } = self;
        files.iter().try_for_each(|file| file.sync().map(drop))?;
        (0..order.parts).try_for_each(|part| folder::sync(io, &root.join(part_name(part))))?;
        progress.save(io, root)
    }

    /// `files` are each part's, and then the hot file. Returns its tiers, and then the packs.
    fn sweep(
        &self,
        packing: Packing,
        files: &[OutputFile],
        progress: &mut Progress,
        memory_bytes: u64,
    ) -> Result<Vec<Extent>> {
        let (table, start) = (packing.table.clone(), progress.columns[self.column].clone());
        let (hot_file, pack_files) = files.split_last().expect("the hot file is the last");
        hot_file.reserve(self.hot.count * table.row_bytes as u64)?;
        let hot = Sink::hot(self.hot, table.row_bytes, hot_file);
        let mut save = |swept: Swept| {
            progress.columns[self.column] = swept;
            self.save(files, progress)
        };
        // Saving writes out every buffer, so it comes after several times their size.
        let checkpoints = Checkpoints { start, every_bytes: 4 * memory_bytes, save: &mut save };
        let sinks = vec![hot, packing.into_sink(pack_files)?];
        let swept =
            Sweep { io: self.io, table: &table, memory_bytes }.resume(sinks, checkpoints)?;
        save(swept.clone())?;
        Ok(swept.lists)
    }

    /// Moves the copies from where they were swept to their places. Returns each part's places.
    fn order_copies(
        &self,
        copies: Copies,
        (table, swept): (&Table, &[Extent]),
        files: &[OutputFile],
        progress: &mut Progress,
    ) -> Result<Vec<ArrayEntry>> {
        let Self { io, root, order, column, .. } = *self;
        let (files, spill) = (&files[..order.parts], &spill(root, "places"));
        // The uses hold the rest of this column's quarter.
        let memory_bytes = order.working_bytes / 16 * 3;
        let start = progress.ordered[column].clone();
        let mut save = |ordered: &Ordered| {
            progress.ordered[column] = ordered.clone();
            self.save(files, progress)
        };
        let ordering = Ordering { io, table, files, swept, spill, memory_bytes };
        let (ordered, places) = match ordering.run(copies, start, &mut save) {
            // Another run would find the same damage in what this one wrote.
            Err(error) if error.kind == Kind::Damaged => {
                return Progress::forget(io, root).and(Err(error));
            }
            result => result?,
        };
        let (dtype, files) = (places.dtype(), self.open_in_parts("places", OutputFile::create)?);
        let array = |(file, extents)| {
            let bytes = seal(root, file, None, extents)?;
            Ok(ArrayEntry { dtype, shape: vec![bytes.rows() / dtype.bytes() as u64], ..bytes })
        };
        files.iter().zip(places.write(&files, &ordered.sums)?).map(array).collect()
    }
}
