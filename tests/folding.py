"""What a folded batch must be, made plainly from the plain one."""

import numpy as np

from graphspool import Batch

OF_SEEDS = ("input_id", "batch_size", "seed_time", "src_index", "dst_pos_index", "dst_neg_index")


def widened(rows):
    if rows.dtype.metadata:  # bfloat16
        return (rows.astype(np.uint32) << 16).view(np.float32)
    return rows.astype(np.promote_types(rows.dtype, np.float32))


def reduced(rows, reduction):
    total, *others = widened(rows)[:, None]
    for row in others:
        total = np.maximum(total, row) if reduction == "max" else total + row
    total = total / total.dtype.type(len(rows) if reduction == "mean" else 1)
    if rows.dtype.metadata:
        bits = total.view(np.uint32)
        total = (bits + 0x7FFF + (bits >> 16 & 1)) >> 16
    return total.astype(rows.dtype)


def column(rows, kept, groups, reduction):
    if rows.dtype.kind == "f" or rows.dtype.metadata:
        stand_ins = [reduced(rows[group], reduction) for group in groups]
    else:
        filler = -1 if rows.dtype.kind == "i" else 0
        stand_ins = [np.full((len(groups), *rows.shape[1:]), filler, rows.dtype)]
    return np.concatenate([rows[:kept], *stand_ins])


def folded(plain, reduction):
    kept = {name: sum(of["num_sampled_nodes"][:-1]) for name, of in plain.nodes.items()}
    members, trees = ({name: [] for name in plain.nodes} for _ in range(2))
    nodes, edges = ({k: dict(v) for k, v in of.items()} for of in (plain.nodes, plain.edges))
    for (src, _, dst), fields in edges.items():
        if "edge_index" not in fields:
            continue
        (starts, ends), hops = fields["edge_index"], fields["num_sampled_edges"]
        own = sum(hops[:-1])
        targets = np.unique(ends[own:])
        groups = [own + np.flatnonzero(ends[own:] == target) for target in targets]
        stand_ins = kept[src] + len(members[src]) + np.arange(len(groups))
        members[src] += [starts[group] for group in groups]
        if "batch" in plain.nodes[dst]:
            trees[src] += plain.nodes[dst]["batch"][targets].tolist()
        for name in fields.keys() - {"edge_index", "num_sampled_edges", *OF_SEEDS}:
            # In these graphs, only the seeds' fields have such names.
            if not name.startswith("edge_label") or (
                name == "edge_label" and "input_id" not in fields
            ):
                fields[name] = column(fields[name], own, groups, reduction)
        fields["edge_index"] = np.hstack([fields["edge_index"][:, :own], [stand_ins, targets]])
        fields["num_sampled_edges"] = [*hops[:-1], len(groups)]
        fields["num_folded"] = np.array([1] * own + [len(group) for group in groups], np.int64)
    for kind, fields in nodes.items():
        for name in fields.keys() - {"num_sampled_nodes", *OF_SEEDS}:
            fields[name] = column(fields[name], kept[kind], members[kind], reduction)
        if "batch" in fields:
            fields["batch"][kept[kind] :] = trees[kind]
        fields["num_sampled_nodes"] = [*fields["num_sampled_nodes"][:-1], len(members[kind])]
    return Batch(nodes, edges, plain.typed, False)
