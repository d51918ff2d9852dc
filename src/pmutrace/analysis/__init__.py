"""Turn a trace's cumulative counters into sums for each span, function, thread or value."""
