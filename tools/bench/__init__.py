"""Times graphrt beside its peers, and checks every answer."""
