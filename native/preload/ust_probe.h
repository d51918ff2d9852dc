/* What a probe of LTTng-UST calls to record one event. */
#pragma once
#include "source.h"
#include "ust.h"

/* It is never freed, since a thread may still be in the probe after it has been taken off. */
struct tracepoint {
    struct ust_recorder recorder; /* First, as a reservation points to it. */
    struct ust_event event;       /* The probe is given this. */
    struct source source;
    const struct ust_class *class;
    size_t size_of_arguments;
};

void tracepoint_init(struct tracepoint *tracepoint, const struct ust_class *class, struct subject subject);
