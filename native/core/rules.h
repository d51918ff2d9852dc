/* Which of a channel's rules select an event. */
#pragma once
#include "event_class.h"

/* What rules look at. */
struct subject {
    const struct event_class *class;
    struct string name; /* The tracepoint's, the span's or the logger's. */
    int64_t level;      /* Of a log record. */
};

bool rule_selects(const struct rule *rule, const struct subject *subject);

/* Whether some rule selects the event. `contexts` gets those that its rules add. */
bool rules_select(const struct plan_channel *channel, const struct subject *subject, uint64_t *contexts);

/* Whether any rule is for sources of this kind. */
bool rules_name_kind(const struct plan_channel *channel, enum source_kind kind);
