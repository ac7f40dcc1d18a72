"""What garbage collection and purging need of a store: leases, roots and tombstones."""
