/* Group spans by a field that `span.set` added, which only the event at their end has. */
#pragma once
#include "fold.h"

/* Read the ends of the spans, in a pass before the fold. */
void late_fields_read(Fold *, Cursor *);
/* The row for the span that this event begins, or NULL. */
Row *late_field_row(const Fold *, const Step *, const Event *);
