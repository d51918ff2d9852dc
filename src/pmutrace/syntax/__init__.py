"""From text to trees with spans, without I/O."""
