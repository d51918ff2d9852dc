/* Tell `list -u` which tracepoints this process has. The caller is inside the guard. */
#pragma once
#include "base/text.h"
#include "event_class.h"

/* The tracepoints of one provider. It begins as zeros. */
struct listed {
    struct text lines;
    struct listed *next;
};

void listing_name(struct listed *listed, const struct event_class *class);
void listing_add(struct listed *listed);
void listing_remove(struct listed *listed);
