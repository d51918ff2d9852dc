/* Bind a source to the channels whose rules select it. */
#include "source.h"

#include <string.h>

#include "base/memory.h"

const struct event_class *source_declare_with_layout(const struct declaration *declaration, struct layout layout)
{
    tracer_lock();
    const struct event_class *class = event_class_find(declaration, layout);
    tracer_unlock();
    return class;
}

const struct event_class *source_declare(const struct declaration *declaration)
{
    return source_declare_with_layout(declaration, (struct layout){NULL, DEFAULT_LEVEL});
}

void source_init(struct source *source, struct subject subject)
{
    enum source_kind kind = subject.class->kind;

    *source = (struct source){.subject = subject, .is_in_task = kind == SOURCE_SPAN || kind == SOURCE_CALL};
}

static void free_bindings(struct binding *binding)
{
    for (struct binding *next; binding; binding = next) {
        next = binding->next;
        memory_free(binding);
    }
}

void source_free(struct source *source)
{
    free_bindings(source->bindings);
}

static bool is_about_tasks(enum source_kind kind)
{
    return kind == SOURCE_TASK || kind == SOURCE_CAUSE || kind == SOURCE_WAIT;
}

static bool channel_takes(const struct channel *channel, const struct subject *subject, uint64_t *contexts)
{
    enum source_kind kind = subject->class->kind;

    *contexts = is_about_tasks(kind) ? channel->plan->task_contexts : 0;
    if (kind == SOURCE_CALL)
        return channel->takes_calls;
    if (kind == SOURCE_WAIT)
        return rules_name_kind(channel->plan, kind);
    return is_about_tasks(kind) || rules_select(channel->plan, subject, contexts);
}

static void list_contexts(struct binding *binding, const struct plan_channel *plan)
{
    static const size_t quick_sizes[CONTEXT_KINDS] = {
        [CONTEXT_COUNTER] = 8, [CONTEXT_VTID] = 4, [CONTEXT_VPID] = 4, [CONTEXT_PROCNAME] = PROCNAME_SIZE};
    bool is_quick = true;

    binding->head_size = sizeof(struct event_header);
    for (size_t place = 0; place < plan->context_count; place++) {
        const struct context *context = plan->contexts[place].context;

        if (place >= plan->common_contexts && !(binding->own_contexts >> place & 1))
            continue;
        binding->contexts[binding->context_count++] = (struct context_step){context->kind, context->slot, place};
        binding->has_counters |= context->kind == CONTEXT_COUNTER;
        binding->head_size += quick_sizes[context->kind];
        is_quick &= quick_sizes[context->kind] > 0;
    }
    if (!is_quick)
        binding->head_size = 0;
}

/* In a filter, an underscore may stand for a dot in a field's name. */
static bool is_field_called(const char *field, const char *name)
{
    for (; *field == *name || (*field == '.' && *name == '_'); field++, name++)
        if (!*field)
            return true;
    return false;
}

/* Returns false if no event of this source could pass. */
static bool list_filters(struct binding *binding, const struct plan_channel *plan, const struct subject *subject)
{
    uint8_t *places = (uint8_t *)&binding->filters[plan->rule_count];

    for (size_t i = 0; i < plan->filter_field_count; i++) {
        places[i] = NO_FIELD;
        for (size_t field = 0; field < subject->class->field_count; field++)
            if (is_field_called(subject->class->fields[field], plan->filter_fields[i].text))
                places[i] = field;
    }
    binding->field_places = places;
    for (const struct rule *rule = plan->rules; rule < plan->rules + plan->rule_count; rule++) {
        if (!rule_selects(rule, subject))
            continue;
        if (!rule->filter) {
            binding->filter_count = 0;
            return true;
        }
        if (filter_has_fields(rule->filter, places))
            binding->filters[binding->filter_count++] = rule->filter;
    }
    return binding->filter_count > 0;
}

static bool make_bindings(const struct source *source, struct binding **link)
{
    enum source_kind kind = source->subject.class->kind;
    bool has_filters = !source->skips_filters && kind != SOURCE_CALL && !is_about_tasks(kind);

    for_each_bit (slot, open_channels) {
        const struct plan_channel *plan = channels[slot]->plan;
        uint64_t contexts;

        if (!channel_takes(channels[slot], &source->subject, &contexts))
            continue;
        struct binding *binding
            = memory_allocate(sizeof *binding + plan->rule_count * sizeof *binding->filters + plan->filter_field_count);
        if (!binding)
            return false;
        *binding = (struct binding){channels[slot], slot, ID_UNDECLARED, .own_contexts = contexts};
        list_contexts(binding, plan);
        if (has_filters && !list_filters(binding, plan, &source->subject)) {
            memory_free(binding);
            continue;
        }
        *link = binding;
        link = &binding->next;
    }
    return true;
}

/* The old bindings can be freed at once, because a thread uses bindings only while it holds its lock, and only if they
 * belong to the current epoch. */
bool source_bind(struct source *source)
{
    struct binding *bindings = NULL;
    bool is_bound = true;

    tracer_pause(own_thread);
    tracer_lock();
    if (!source_is_bound(source)) {
        if ((is_bound = make_bindings(source, &bindings))) {
            struct binding *old = source->bindings;

            store_relaxed(source->quick, NULL);
            store_relaxed(source->bindings, bindings);
            store_release(source->epoch, tracer.epoch);
            bindings = old;
        }
        free_bindings(bindings);
    }
    tracer_unlock();
    tracer_resume(own_thread);
    return is_bound;
}

void source_allow_quick_path(struct source *source)
{
    const struct binding *only = source->bindings;

    if (!only->next && only->head_size && !only->filter_count && !source->subject.class->stored_order)
        store_release(source->quick, only);
}

void subject_count_loss(const struct subject *subject, uint64_t wanted_channels)
{
    uint64_t contexts;

    tracer_lock();
    for_each_bit (slot, open_channels & wanted_channels) {
        if (channel_takes(channels[slot], subject, &contexts)) {
            ledger_count_loss(channels[slot]->run->ledger);
            channel_report_error(channels[slot], -ENOMEM);
        }
    }
    tracer_unlock();
}
