/* Turn the samples in a perf ring into trace events. */
#pragma once
#include <Python.h>

/* `convert` in _native/samples.pyi. */
PyObject *convert_samples(PyObject *module, PyObject *args);
