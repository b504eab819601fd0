//! Folding rows that Python has taken from the user's memory, as the gather would.

use graphspool::Error;
use graphspool::rows::{Fold, Rows};
use numpy::{PyReadonlyArray1, PyReadwriteArray1};
use pyo3::prelude::*;

use crate::convert::{from_json, raise};

/// `members` are the rows of one group after another, and `out` gets a row for each of `sizes`.
/// `how` has the reduction, the type and the column's label.
#[pyfunction]
pub fn fold(
    how: (String, String, String),
    members: PyReadonlyArray1<u8>,
    sizes: PyReadonlyArray1<i64>,
    mut out: PyReadwriteArray1<u8>,
) -> PyResult<()> {
    let (reduction, dtype, label) = how;
    let sizes: &[u64] = bytemuck::cast_slice(sizes.as_slice()?);
    let (hot, out) = (members.as_slice()?, out.as_slice_mut()?);
    let fold = Fold {
        reduction: from_json(&format!("{reduction:?}"))?,
        dtype: from_json(&format!("{dtype:?}"))?,
        row_bytes: out.len() / sizes.len().max(1),
        codec: None,
        label: &label,
    };
    let slots: Vec<u64> = (0..sizes.iter().sum()).collect();
    let rows = Rows { hot, cold: &[], slots: &slots };
    Error::catch(|| fold.run(out, sizes, rows, None)).map_err(raise)
}
