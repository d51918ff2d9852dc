/* Fold the events whose counters are per thread: spans, calls and tracepoints. */
#pragma once
#include "fold.h"

void fold_user(Fold *, Step *, const Event *);
void finish_user(Fold *);
