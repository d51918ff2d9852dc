/* Tell `list -u` which tracepoints this process has. The caller is inside the guard. */
#pragma once
#include "base/text.h"
#include "event_class.h"
#include "ust.h"

/* The tracepoints of one provider. It begins as zeros. */
struct listed {
    struct text lines;
    struct listed *next;
};

void listing_name(struct listed *listed, const struct event_class *class);
void listing_fields(struct listed *listed, const struct ust_class *class); /* It follows listing_name. */
void listing_add(struct listed *listed);
void listing_remove(struct listed *listed);
