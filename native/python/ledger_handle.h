/* The functions with which a recorder maps and reads its run's ledger. tracer.pyi describes them. */
#pragma once
#include "compat.h"

int ledger_handles_init(PyObject *module);
