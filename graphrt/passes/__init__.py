"""From the graph as written to the nodes that a back end runs."""
