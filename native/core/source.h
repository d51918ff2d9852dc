/* A source: a place in a program that makes events. It has one binding for each channel that takes them. */
#pragma once
#include "channel.h"
#include "rules.h"
#include "tracer.h"

#define ID_UNDECLARED (-1)

/* How one source's events go into one channel, during one epoch. */
struct binding {
    struct channel *channel;
    unsigned slot;
    int id;
    struct binding *next;

    size_t head_size; /* The size of the header and the contexts, or 0 if the quick path cannot write these contexts. */
    bool has_counters;
    uint8_t context_count;
    struct context_step {
        uint8_t kind, slot, place; /* `place` is an index into the plan's list of contexts. */
    } contexts[MAX_CONTEXTS];
    uint64_t own_contexts;

    const uint8_t *field_places;
    size_t filter_count; /* The event must pass one of these, if there are any. */
    const struct filter *filters[];
};

/* The caller owns a source, and also the text of `subject.name`. Any number of threads may use a source at once. */
struct source {
    uint64_t epoch;
    const struct binding *quick; /* The only binding, once the quick path can use it. Otherwise NULL. */
    struct binding *bindings;
    struct subject subject;
    bool is_in_task;    /* A span or a call, which is charged to a task. */
    bool skips_filters; /* Set for a span's end, which goes wherever its beginning went. */
};

/* These two return NULL if there is no memory. */
const struct event_class *source_declare(const struct declaration *declaration);
const struct event_class *source_declare_with_layout(const struct declaration *declaration, struct layout layout);
void source_init(struct source *source, struct subject subject);
void source_free(struct source *source);

/* Find the channels that take the source now. Returns false if there is no memory. The caller holds no lock. */
bool source_bind(struct source *source);

/* Let the source use the quick path if it can. Call this after one of its bindings has got an id. */
void source_allow_quick_path(struct source *source);

/* Count one event as lost in each run that selects it. This needs no memory. The caller holds no lock. */
void subject_count_loss(const struct subject *subject, uint64_t wanted_channels);

static always_inline bool source_is_bound(const struct source *source)
{
    return load_acquire(source->epoch) == load_relaxed(tracer.epoch);
}

/* Whether some channel may take its events. Call tracer_is_recording first. */
static always_inline bool source_is_enabled(struct source *source)
{
    return (unlikely(!source_is_bound(source)) && !source_bind(source)) || load_relaxed(source->bindings);
}
