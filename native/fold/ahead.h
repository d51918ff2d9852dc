/* Decode events on a second CPU, ahead of the fold. */
#pragma once
#include "fold.h"

/* An event, followed by the values and the text that its step reads. */
typedef struct {
    Event event;
    size_t size;
} Copy;

/* Start the thread and set `fold->ahead`. With only one CPU, or with events that cannot be copied, this does nothing,
 * and the caller goes on reading the cursor itself. */
void ahead_start(Fold *, Cursor *);

/* Give the last batch back, and get the next one's bounds. False at the end. */
bool ahead_take(Fold *, const char **begin, const char **end);

void ahead_stop(Fold *);
