/* The Unwinder type, which unwinds the stack copies in a perf.data file. */
#pragma once
#include <Python.h>

extern PyType_Spec unwinder_spec;
