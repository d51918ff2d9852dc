/* Follow which task or greenlet each thread runs. */
#pragma once
#include "fold.h"

void task_switch(Fold *, Thread *, uint64_t id, int kind);
void task_spawn(Fold *, Thread *, uint64_t id);
void task_wait(Fold *, Thread *, const Step *, const Event *);
