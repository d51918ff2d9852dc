/* The loop that waits for rings and drains them. */
#pragma once
#include <Python.h>

/* The module's function `drain`. */
PyObject *drain(PyObject *module, PyObject *args);
