/* The Python type Stream. drain.pyi describes its methods. */
#pragma once
#include <Python.h>
#include <stdbool.h>

int add_stream_type(PyObject *module);

bool is_stream(PyObject *object);
