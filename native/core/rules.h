/* Which of a channel's rules select an event. */
#pragma once
#include "event_class.h"

/* The facts about an event that rules look at. */
struct subject {
    const struct event_class *class;
    struct string name; /* The name of the tracepoint, the span or the logger. */
    int64_t level;      /* The level of a log record. */
};

bool rule_selects(const struct rule *rule, const struct subject *subject);

/* Whether any rule selects the event. `contexts` is set to the contexts that those rules add. */
bool rules_select(const struct plan_channel *channel, const struct subject *subject, uint64_t *contexts);

/* Whether any rule is for sources of this kind. */
bool rules_name_kind(const struct plan_channel *channel, enum source_kind kind);
