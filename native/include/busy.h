/* A mark that keeps an object to one caller at a time. A second caller gets an error, and never waits. */
#pragma once
#include <Python.h>
#include <stdatomic.h>
#include <stdbool.h>

/* False, with RuntimeError set, if the object is busy. Both functions need the GIL, where there is one. */
static inline bool busy_begin(atomic_bool *is_busy, const char *message)
{
#ifdef Py_GIL_DISABLED
    bool was_busy = atomic_exchange_explicit(is_busy, true, memory_order_acquire);
#else
    /* The GIL makes these two one step, and spares each event a locked instruction. */
    bool was_busy = atomic_load_explicit(is_busy, memory_order_relaxed);
    atomic_store_explicit(is_busy, true, memory_order_relaxed);
#endif
    if (was_busy)
        PyErr_SetString(PyExc_RuntimeError, message);
    return !was_busy;
}

static inline void busy_end(atomic_bool *is_busy)
{
    atomic_store_explicit(is_busy, false, memory_order_release);
}
