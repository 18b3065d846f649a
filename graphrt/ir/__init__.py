"""The intermediate representation: regions of nodes that read and write views of buffers."""
