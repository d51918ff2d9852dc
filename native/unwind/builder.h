/* The Builder type. */
#pragma once
#include <Python.h>

extern PyType_Spec builder_spec;
