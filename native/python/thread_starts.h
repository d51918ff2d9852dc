/* Record the whole life of a new thread as a job of the spans and calls that started it. */
#pragma once
#include "agent.h"

void thread_starts_hook(struct agent *agent);
