/* A recorder's hold on its run's ledger. tracer.pyi describes the functions. */
#pragma once
#include "compat.h"

int ledger_handles_init(PyObject *module);
