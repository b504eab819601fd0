"""A random typed graph in each form that a loader takes, and what sampling must give, plainly."""

from collections import Counter, namedtuple

import numpy as np
import torch
from torch_geometric.data import HeteroData

import graphspool

BUYS, SERVES = ("user", "buys", "item"), ("shop", "serves", "user")
FOLLOWS, NEAR = ("user", "follows", "user"), ("item", "near", "shop")
NODES = {"user": 40, "item": 20, "shop": 6}
EDGES = {BUYS: 120, SERVES: 120, FOLLOWS: 90, NEAR: 0}
FORMS = ["data", "data with reverses", "data with renamed reverses", "store", "undirected", "cold"]

#: `link` is the relation and row that the edge was made from, whichever way it now points.
Edge = namedtuple("Edge", "src dst row link")


class Shop:
    """Row i of BUYS and of SERVES is one purchase. No two links of a relation join one pair."""

    def __init__(self, form, folder):
        rng = np.random.default_rng(FORMS.index(form))
        self.form, self.nodes, self.links = form, {}, {}
        for name, count in NODES.items():
            x = rng.standard_normal((count, 3), np.float32)
            self.nodes[name] = {"x": x, "born": rng.integers(10, size=count)}
        for relation, count in EDGES.items():
            src, dst = np.indices([NODES[relation[0]], NODES[relation[2]]]).reshape(2, -1)
            # The last node of each type stays isolated.
            free = (src < src.max()) & (dst < dst.max()) & ((src < dst) | (relation != FOLLOWS))
            chosen = rng.choice(np.flatnonzero(free), count, replace=False)
            time = self.links[BUYS]["time"] if relation == SERVES else rng.integers(20, size=count)
            self.links[relation] = {
                "edge_index": np.stack([src[chosen], dst[chosen]]),
                "edge_attr": rng.standard_normal((count, 2), np.float32),
                "edge_label": rng.standard_normal((count, 1), np.float32),
                "time": time,
                "seconds": (time - 10) / 4,
                "weight": rng.integers(4, size=count).astype(np.float32),
            }
        self.edges = {relation: self._listed(relation) for relation in EDGES}
        if form.startswith("data with"):
            self._add_reverses(rng)
        self.data = self._to_data()
        if form.startswith("data"):
            self.graph = graphspool.open(self.data)
            return
        graphspool.import_graph(self.data, folder / "shop.gs", undirected=form != "store")
        self.graph = graphspool.open(
            folder / "shop.gs", hot_fraction=0.1 if form == "cold" else None
        )
        if form != "store":
            self._add_reverses(rng)

    def _listed(self, relation):
        pairs = self.links[relation]["edge_index"].T.tolist()
        return [Edge(src, dst, row, (relation, row)) for row, (src, dst) in enumerate(pairs)]

    def _add_reverses(self, rng):
        for relation, edges in list(self.edges.items()):
            src, name, dst = relation
            flipped = [edge._replace(src=edge.dst, dst=edge.src) for edge in edges]
            if src == dst:
                shift = len(edges) * self.form.startswith("data")
                edges += [edge._replace(row=edge.row + shift) for edge in flipped]
            elif "renamed" in self.form:
                order = rng.permutation(len(edges))
                shuffled = [flipped[at]._replace(row=row) for row, at in enumerate(order)]
                self.edges[dst, f"{name}_back", src] = shuffled
            else:
                self.edges[dst, f"rev_{name}", src] = flipped

    def _to_data(self):
        data = HeteroData()
        for name, columns in self.nodes.items():
            data[name].update({key: torch.from_numpy(of) for key, of in columns.items()})
        for relation, edges in self.edges.items():
            base, rows = edges[0].link[0] if edges else NEAR, [edge.link[1] for edge in edges]
            for key, of in self.links[base].items():
                if key != "edge_index":
                    data[relation][key] = torch.from_numpy(of[rows])
            pairs = torch.tensor([edge[:2] for edge in edges], dtype=torch.long)
            data[relation].edge_index = pairs.reshape(-1, 2).T
        return data

    def value(self, edge, column):
        return self.links[edge.link[0]][column][edge.link[1]]

    def links_of(self, relation, rows):
        link = {edge.row: edge.link for edge in self.edges[relation]}
        return [link[row] for row in np.asarray(rows).tolist()]

    def check(self, batch, fanouts, allowed=None, times=None, newest=None, **shape):
        """Each node took as many edges as it could of those `allowed`, and no others.

        `times` are the seeds' by their value in `batch`. `shape` has the loader's `layers`,
        `shared_fanout` and `replace`. Returns the number of edges.
        """
        ends = {name: np.cumsum([0, *batch[name]["num_sampled_nodes"]]) for name in NODES}
        for name, columns in self.nodes.items():
            assert np.array_equal(batch[name]["x"], columns["x"][np.asarray(batch[name]["n_id"])])
            assert ends[name][-1] == len(batch[name]["n_id"])
        ids = {name: batch[name]["n_id"].tolist() for name in NODES}
        taken, reached = {}, set()
        for relation, edges in self.edges.items():
            of, known = batch[relation], {edge[:3]: edge for edge in edges}
            hops = np.repeat(range(len(fanouts)), of["num_sampled_edges"]).tolist()
            fields = (of["edge_index"].T.tolist(), of["e_id"].tolist(), of["edge_attr"].tolist())
            for hop, (src, dst), row, attr in zip(hops, *fields, strict=True):
                edge = known[ids[relation[0]][src], ids[relation[2]][dst], row]
                assert attr == self.value(edge, "edge_attr").tolist()
                assert src < ends[relation[0]][hop + 2]
                if times is not None:
                    assert batch[relation[0]]["batch"][src] == batch[relation[2]]["batch"][dst]
                taken.setdefault((hop, relation[2], dst), []).append((relation, edge))
                reached.add((relation[0], src))
        total = sum(map(len, taken.values()))
        for name in NODES:
            assert all((name, at) in reached for at in range(ends[name][1], ends[name][-1]))
            into = [relation for relation in self.edges if relation[2] == name]
            groups = [into] if shape.get("shared_fanout") else [[relation] for relation in into]
            for hop, fanout in enumerate(fanouts):
                for at in range(0 if shape.get("layers") else ends[name][hop], ends[name][hop + 1]):
                    now = None if times is None else times[int(batch[name]["batch"][at])]
                    own = taken.pop((hop, name, at), [])
                    for group in groups:
                        may = [
                            (relation, edge)
                            for relation in group
                            for edge in self.edges[relation]
                            if edge.dst == ids[name][at]
                            and (allowed is None or allowed(relation, edge, now))
                        ]
                        got = [pick for pick in own if pick[0] in group]
                        self._check_choice(got, may, fanout, shape.get("replace"), newest)
        assert not taken, "only the frontier is expanded"
        return total

    def _check_choice(self, got, may, fanout, replace, newest):
        assert set(got) <= set(may)
        if replace and fanout >= 0:
            assert len(got) == (fanout if may else 0)
            return
        assert max(Counter(got).values(), default=1) == 1
        assert len(got) == (len(may) if fanout < 0 else min(fanout, len(may)))
        if newest:
            got, may = (sorted(self.value(edge, newest) for _, edge in of) for of in (got, may))
            assert got == may[len(may) - len(got) :]
