"""Git work: the private mirror, the checkouts made from it, and the commits that the host writes."""
