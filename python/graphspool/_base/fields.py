"""The names of a batch's own fields, which no column may take."""

from collections.abc import Container

TRIPLET_FIELDS = ("src_index", "dst_pos_index", "dst_neg_index")
#: Fields of a link batch that describe its targets, in place of any column of the same name.
TARGET_FIELDS = ("edge_label", "edge_label_index", "edge_label_time")

_OF_BOTH = ("input_id", "num_sampled_nodes", "num_sampled_edges")
_OF_NODES = ("n_id", "batch_size", "num_nodes", *_OF_BOTH)
_OF_EDGES = ("e_id", "edge_index", *_OF_BOTH)


def is_reserved(name: str, of_nodes: bool, typed: bool) -> bool:
    """Whether any batch may have this field. Untyped nodes and edges share their names."""
    return name in ((_OF_NODES if of_nodes else _OF_EDGES) if typed else _OF_NODES + _OF_EDGES)


def free_name(name: str, taken: Container[str]) -> str:
    """What a column with a reserved name goes by."""
    name += "_column"
    return free_name(name, taken) if name in taken else name
