/* Give a finished fold to Python, as the tuples that fold.pyi describes. */
#pragma once
#include "fold.h"

PyObject *result_of(Fold *);
