"""The names of node types and relations."""

RelationName = tuple[str, str, str]
#: A node type or a relation.
Owner = str | RelationName

#: The names of the one node type and the one relation of an untyped graph.
NODE = "node"
EDGE: RelationName = (NODE, "to", NODE)


def spellings(relation: RelationName) -> tuple[str, ...]:
    """A relation as one word: its name, as folders and commands have it, and as PyG joins it."""
    return relation[1], "___".join(relation), "__".join(relation)
