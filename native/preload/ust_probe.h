/* What a probe of LTTng-UST calls to record one event. */
#pragma once
#include "source.h"
#include "ust.h"

/* A tracepoint is never freed, because a thread may still use it after its probe has been removed. */
struct tracepoint {
    struct ust_recorder recorder; /* This must come first, because a reservation points to it. */
    struct ust_event event;       /* The probe is given this. */
    struct source source;
    const struct ust_class *class;
    size_t size_of_arguments;
};

void tracepoint_init(struct tracepoint *tracepoint, const struct ust_class *class, struct subject subject);
