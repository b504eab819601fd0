"""What every other package uses: errors, argument checks, names, sizes, progress and files."""

from . import progress, slurm
from .arguments import PathLike, absolute, column_name, flag, one_of, whole_number
from .dtypes import (
    BFLOAT16,
    dtype_name,
    is_bfloat16,
    is_storable,
    is_tensor,
    named_dtype,
    native,
    spelling,
    to_numbers,
    to_numpy,
)
from .errors import (
    BudgetError,
    DamagedError,
    Error,
    ExistsError,
    FormError,
    InputError,
    MissingError,
    OutOfRangeError,
    StorageError,
    unknown,
    warn,
    wrong_form,
)
from .exhaustion import explained, memory_limit, memory_remedy, storage_error
from .fields import TARGET_FIELDS, TRIPLET_FIELDS, free_name, is_reserved
from .libraries import check_room, check_safe_to_load
from .limits import MAX_HEADER_BYTES, MAX_HOPS, MAX_SPOOL_EXTENTS, check_batch, check_row
from .locks import try_lock
from .names import EDGE, NODE, Owner, RelationName, spellings
from .output import npy_rows, replacing
from .progress import bar
from .sizes import Size, parse_size, show_size

__all__ = [
    "BFLOAT16",
    "EDGE",
    "MAX_HEADER_BYTES",
    "MAX_HOPS",
    "MAX_SPOOL_EXTENTS",
    "NODE",
    "TARGET_FIELDS",
    "TRIPLET_FIELDS",
    "BudgetError",
    "DamagedError",
    "Error",
    "ExistsError",
    "FormError",
    "InputError",
    "MissingError",
    "OutOfRangeError",
    "Owner",
    "PathLike",
    "RelationName",
    "Size",
    "StorageError",
    "absolute",
    "bar",
    "check_batch",
    "check_room",
    "check_row",
    "check_safe_to_load",
    "column_name",
    "dtype_name",
    "explained",
    "flag",
    "free_name",
    "is_bfloat16",
    "is_reserved",
    "is_storable",
    "is_tensor",
    "memory_limit",
    "memory_remedy",
    "named_dtype",
    "native",
    "npy_rows",
    "one_of",
    "parse_size",
    "progress",
    "replacing",
    "show_size",
    "slurm",
    "spelling",
    "spellings",
    "storage_error",
    "to_numbers",
    "to_numpy",
    "try_lock",
    "unknown",
    "warn",
    "whole_number",
    "wrong_form",
]
