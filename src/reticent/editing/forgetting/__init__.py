"""Forgetting whole records, as a deletion request asks."""
