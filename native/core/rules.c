/* Match rules against an event's kind, name and level. */
#include "rules.h"

static bool name_matches(const struct name_pattern *name, const struct subject *subject)
{
    return (name->matches_every_span && subject->class->kind == SOURCE_SPAN)
        || pattern_matches(&name->pattern, subject->name.text, subject->name.length);
}

bool rule_selects(const struct rule *rule, const struct subject *subject)
{
    int64_t level = subject->class->kind == SOURCE_LOG ? subject->level : subject->class->level;

    if (!(rule->kinds >> subject->class->kind & 1) || level < rule->lowest_level || level > rule->highest_level
        || !name_matches(&rule->name, subject))
        return false;
    for (size_t i = 0; i < rule->exclusion_count; i++)
        if (name_matches(&rule->exclusions[i], subject))
            return false;
    return true;
}

bool rules_select(const struct plan_channel *channel, const struct subject *subject, uint64_t *contexts)
{
    bool is_selected = false;

    *contexts = 0;
    for (const struct rule *rule = channel->rules; rule < channel->rules + channel->rule_count; rule++) {
        if (rule_selects(rule, subject)) {
            is_selected = true;
            *contexts |= rule->contexts;
        }
    }
    return is_selected;
}

bool rules_name_kind(const struct plan_channel *channel, enum source_kind kind)
{
    for (size_t i = 0; i < channel->rule_count; i++)
        if (channel->rules[i].kinds >> kind & 1)
            return true;
    return false;
}
