/* Decode events on a second CPU, ahead of the fold. */
#pragma once
#include "fold.h"

/* An event, followed by the values and the text that its step reads. */
typedef struct {
    Event event;
    size_t size;
} Copy;

/* Sets `ahead`, unless that would not pay or cannot be done: the cursor is then still the caller's. */
void ahead_start(Fold *, Cursor *);

/* Give the last batch back, and get the next one's bounds. False at the end. */
bool ahead_take(Fold *, const char **begin, const char **end);

void ahead_stop(Fold *);
