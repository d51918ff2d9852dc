/* What a probe of LTTng-UST calls to record one event. */
#pragma once
#include "source.h"
#include "ust.h"

/* A tracepoint is never freed, because a thread may still count a missed event in its source after its probe has been
 * removed. It is used again for the next tracepoint with the same declaration. */
struct tracepoint {
    struct ust_recorder recorder; /* This must come first, because a reservation points to it. */
    struct ust_event event;       /* The probe is given this. */
    struct source source;
    const struct ust_class *class;
    size_t size_of_arguments;
    struct tracepoint *next_unused;
};

/* Call these two inside the guard. The first returns NULL if there is no memory. */
struct tracepoint *tracepoint_get(const struct ust_class *class, struct subject subject);
void tracepoint_release(struct tracepoint *tracepoint);
