"""From a table's files to its values. All that an import infers about a table is inferred here.

`Table` is the only way in. Where two readings are both plausible and would give different graphs,
it raises, and names the option that decides.
"""

from .table import Table

__all__ = ["Table"]
