//! `graphspool._core`. Requests and descriptions cross as JSON, and arrays as bytes.

mod convert;
mod deriving;
mod engine;
mod folding;
mod ids;
mod importing;
mod keeping;
mod loader;
mod propagating;
mod storage;
mod table;
mod waiting;
mod writing;

use pyo3::prelude::*;

#[pymodule]
fn _core(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add("__version__", env!("CARGO_PKG_VERSION"))?;
    module.add_class::<engine::Engine>()?;
    module.add_class::<engine::Graph>()?;
    module.add_class::<engine::Spool>()?;
    module.add_class::<engine::Folder>()?;
    module.add_class::<ids::IdMapper>()?;
    module.add_class::<importing::Import>()?;
    module.add_function(wrap_pyfunction!(deriving::derive, module)?)?;
    module.add_function(wrap_pyfunction!(folding::fold, module)?)?;
    module.add_function(wrap_pyfunction!(deriving::upgrade, module)?)?;
    module.add_class::<keeping::Kept>()?;
    module.add_class::<loader::Loader>()?;
    module.add_class::<loader::Epoch>()?;
    module.add_class::<propagating::Adjacency>()?;
    module.add_class::<propagating::Product>()?;
    module.add_function(wrap_pyfunction!(propagating::product_cost, module)?)?;
    module.add_class::<writing::Writer>()?;
    module.add_class::<storage::Copier>()?;
    module.add_function(wrap_pyfunction!(storage::checksum, module)?)?;
    module.add_class::<table::Table>()
}
