//! Sampling many batches hop by hop. Each round takes every batch one hop further, and then one
//! ordered pass over each array packs the edges that they chose and that are not resident.

use std::path::Path;
use std::sync::Arc;

use super::Workspace;
use super::many::{Batches, for_each_ticket};
use super::pager::{Call, Script};
use crate::Result;
use crate::io::{DataFile, Extent, Io, OutputFile};
use crate::memory::Pool;
use crate::rows::{Packing, Place, Swept};

pub struct EdgePacks {
    places: Arc<[Place]>,
    /// For each call, its file and each batch's answer.
    calls: Vec<(Arc<DataFile>, Vec<Extent>)>,
}

fn file_name(call: usize) -> String {
    format!("edges{call}.bin")
}

impl EdgePacks {
    /// Writes the packs into `folder`. Returns them, with the reads made and their bytes.
    pub fn write(
        io: &Io,
        batches: Batches,
        places: Arc<[Place]>,
        (folder, memory_bytes): (&Path, u64),
    ) -> Result<(Self, (u64, u64))> {
        let (arrays, hops) = batches.source.paged();
        let (mut packs, mut traffic) = (Self { places, calls: Vec::new() }, (0, 0));
        for _ in 0..hops {
            let advance = |at: usize, space: &mut Workspace, pool: &Pool| {
                space.pager.script = Some(Script { stops: true, ..packs.script(at) });
                let sampled = batches.source.sample(&batches.tickets[at], space, pool);
                let calls = std::mem::take(&mut space.pager.unanswered);
                if calls.is_empty() { sampled.map(|_| calls) } else { Ok(calls) }
            };
            let mut packings = Vec::new();
            for_each_ticket(io, batches, advance, |_, calls: Vec<Call>| {
                let share = memory_bytes / 2 / calls.len().max(1) as u64;
                calls.into_iter().enumerate().try_for_each(|(at, (array, positions))| {
                    if at == packings.len() {
                        let spill = folder.join(format!("edge-requests{at}"));
                        packings.push(Packing::new(
                            io,
                            arrays[array].array.elements.clone(),
                            1,
                            &spill,
                            share,
                        ));
                    }
                    packings[at].add(0, &positions)
                })
            })?;
            for packing in packings {
                let path = folder.join(file_name(packs.calls.len()));
                let (file, never) = (OutputFile::create(io, &path)?, (u64::MAX, |_| Ok(())));
                let swept =
                    packing.sweep(io, (&[&file], memory_bytes / 2), Swept::default(), never)?;
                traffic = (traffic.0 + swept.reads, traffic.1 + swept.bytes_read);
                packs.calls.push((DataFile::open(&*io.disk, &path)?, swept.lists));
            }
        }
        Ok((packs, traffic))
    }

    /// `lists` is what `into_lists` gave.
    pub fn open(
        io: &Io,
        folder: &Path,
        places: Arc<[Place]>,
        lists: Vec<Vec<Extent>>,
    ) -> Result<Self> {
        let open =
            |(call, lists)| Ok((DataFile::open(&*io.disk, &folder.join(file_name(call)))?, lists));
        Ok(Self { places, calls: lists.into_iter().enumerate().map(open).collect::<Result<_>>()? })
    }

    pub fn into_lists(self) -> Vec<Vec<Extent>> {
        self.calls.into_iter().map(|(_, lists)| lists).collect()
    }

    /// For the batch at this place among those that were packed.
    pub fn script(&self, at: usize) -> Script {
        let answers = self.calls.iter().map(|(file, lists)| (file.clone(), lists[at].clone()));
        Script { places: self.places.clone(), answers: answers.collect(), stops: false }
    }
}
