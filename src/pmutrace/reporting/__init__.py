"""Tables, pages and diffs made from traces."""
