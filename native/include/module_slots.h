/* The slots of a module that works in any interpreter, with or without a GIL.
 *
 * Such a module keeps no Python object in a static variable, and never counts on a GIL to guard its data.
 */
#pragma once
#include <Python.h>

#ifdef Py_mod_multiple_interpreters
#define ANY_INTERPRETER_SLOT {Py_mod_multiple_interpreters, Py_MOD_PER_INTERPRETER_GIL_SUPPORTED},
#else
#define ANY_INTERPRETER_SLOT
#endif

#ifdef Py_mod_gil
#define NO_GIL_SLOT {Py_mod_gil, Py_MOD_GIL_NOT_USED},
#else
#define NO_GIL_SLOT
#endif

/* Ends a module's array of slots. */
#define ISOLATED_MODULE_SLOTS ANY_INTERPRETER_SLOT NO_GIL_SLOT {0, NULL}
