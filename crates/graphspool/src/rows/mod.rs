//! Getting rows: from memory where they are resident, from disk where they are not.

mod catalog;
mod checks;
mod codec;
mod field;
mod fold;
mod gather;
mod hot;
mod locate;
mod pack_bytes;
mod packing;
mod paged;
mod ranking;
mod reads;
mod residency;
mod resident;
mod scan;
mod sweep;
mod table;

pub use catalog::Catalog;
pub use codec::{Codec, ErrorReport, Errors};
pub use field::{Field, Slice, StandIns};
pub use fold::{Fold, Reduction};
pub use gather::{Rows, gather};
pub use hot::{HotFile, NewHotFile};
pub use locate::Located;
pub use pack_bytes::PackBytes;
pub use packing::Packing;
pub use paged::Paged;
pub use ranking::{Ranking, Space};
pub use reads::whole_rows;
pub use residency::{HotRows, HotSet, Residency, RowReader};
pub use resident::Resident;
pub use sweep::{Checkpoints, Sink, Sweep, Swept};
pub use table::{FileRows, Table, TableId};
