//! Needs in, a placement out. It is arithmetic only: nothing here touches memory or a disk.

mod divide;
mod flight;
mod misses;
mod roles;

pub use divide::{Need, Needs, Offer, Placement, Tier, divide, share_out};
pub use flight::{Allowance, Sizes};
pub use misses::Miss;
pub use roles::{ColumnShape, Role, choose_roles};

/// Bytes of the budget that a job holds for as long as it keeps this.
pub struct Grant {
    pub bytes: u64,
    pub tenant: Box<dyn Send + Sync>,
}

/// How a job in a lower module gets its share of the budget.
pub type Granter<'a> = &'a (dyn Fn(Need) -> crate::Result<Grant> + Sync);
