/* The Pauser type, which gives Python the functions of pausing.h. */
#pragma once
#include "pausing.h"

extern PyType_Spec pauser_spec;

/* What a Pauser holds, or NULL with an exception set. */
Pausing *pausing_of(PyObject *);
