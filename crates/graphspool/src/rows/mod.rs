//! Getting rows: from memory where they are resident, from disk where they are not.

mod catalog;
mod checks;
mod gather;
mod hot;
mod locate;
mod pack;
mod packing;
mod paged;
mod ranking;
mod reads;
mod resident;
mod scan;
mod table;

pub use catalog::Catalog;
pub use gather::gather;
pub use hot::{HotFile, HotJob, push_hot_rows};
pub use locate::{Located, Place};
pub use pack::{Packer, pack_record};
pub use packing::{Packing, Swept};
pub use paged::Paged;
pub use ranking::{Ranking, Tier, share_out};
pub use resident::Resident;
pub use table::Table;
