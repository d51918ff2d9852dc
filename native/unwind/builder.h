/* The Builder type, which makes the stacks of a running recording: see include/stack_builder.h. */
#pragma once
#include <Python.h>

extern PyType_Spec builder_spec;
