/* Fold the events whose counters are per CPU. Each delta goes to the thread that had the CPU. */
#pragma once
#include "fold.h"

void fold_kernel(Fold *, Step *, const Event *);
void finish_kernel(Fold *);
