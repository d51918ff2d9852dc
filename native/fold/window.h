/* Narrow a fold to the events from the time of --begin on. */
#pragma once
#include "fold.h"

/* Call this at the first event that is not before the window. */
void window_open(Fold *);
/* A frame that began before the window has ended. */
void window_cut(Fold *, Frame *);
