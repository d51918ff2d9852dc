/* Copy records out of a mapped perf ring. */
#pragma once
#include <Python.h>

#include <linux/perf_event.h>

/* Copy the next `size` unread bytes, which may wrap around the end of the ring. The tail does not move. */
void copy_out(void *to, const struct perf_event_mmap_page *, size_t size);
/* `take` in _native/samples.pyi. */
PyObject *take_records(PyObject *module, PyObject *args);
