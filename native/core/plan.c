/* Parse a plan. Every count, index and length is checked, so a damaged file is refused and does no harm. */
#include "plan.h"

#include <string.h>

#include "base/memory.h"
#include "base/text.h"
#include "counters/thread_counters.h"

#define MAX_FILTER_DEPTH 200

static const char *const kind_names[SOURCE_KINDS] = {
    "tracepoint", "span", "logging", "gc", "call", "task", "cause", "wait"};

struct allocation {
    struct allocation *next;
    uint64_t items[];
};

/* After an error, each read gives 0 or an empty string. */
struct parser {
    struct plan *plan;
    size_t position;
    int error;
};

static void require(struct parser *parser, bool condition)
{
    if (!condition && !parser->error)
        parser->error = -EINVAL;
}

static uint64_t read_number(struct parser *parser)
{
    uint64_t number = 0;

    require(parser, parser->plan->size - parser->position >= sizeof number);
    if (!parser->error) {
        memcpy(&number, parser->plan->bytes + parser->position, sizeof number);
        parser->position += sizeof number;
    }
    return number;
}

static struct string read_string(struct parser *parser)
{
    size_t length = read_number(parser);
    const char *text = parser->plan->bytes + parser->position;

    require(parser, length < parser->plan->size - parser->position && !text[length]);
    if (parser->error)
        return (struct string){"", 0};
    parser->position += length + 1;
    return (struct string){text, length};
}

static const char *read_text(struct parser *parser)
{
    return read_string(parser).text;
}

static size_t read_name(struct parser *parser, const char *const *names, size_t count)
{
    const char *name = read_text(parser);

    for (size_t i = 0; i < count; i++)
        if (!strcmp(name, names[i]))
            return i;
    require(parser, false);
    return 0;
}

static void *allocate(struct parser *parser, size_t size)
{
    struct allocation *allocation = parser->error ? NULL : memory_allocate(sizeof *allocation + size);

    if (!allocation) {
        parser->error = parser->error ?: -ENOMEM;
        return NULL;
    }
    allocation->next = parser->plan->allocations;
    parser->plan->allocations = allocation;
    return allocation->items;
}

/* Read a count, and make room for that many items. After an error the count is 0. */
static void *read_list(struct parser *parser, size_t item_size, size_t *count)
{
    *count = read_number(parser);
    require(parser, *count <= (parser->plan->size - parser->position) / 8);
    void *items = *count ? allocate(parser, *count * item_size) : NULL;
    if (!items)
        *count = 0;
    return items;
}

static const struct string *read_strings(struct parser *parser, size_t *count)
{
    struct string *strings = read_list(parser, sizeof *strings, count);

    for (size_t i = 0; i < *count; i++)
        strings[i] = read_string(parser);
    return strings;
}

static struct pattern read_pattern(struct parser *parser)
{
    struct pattern pattern;

    pattern.parts = read_strings(parser, &pattern.count);
    require(parser, pattern.count > 0);
    return pattern;
}

static struct name_pattern read_name_pattern(struct parser *parser)
{
    struct pattern pattern = read_pattern(parser);

    return (struct name_pattern){pattern, read_number(parser)};
}

static const struct context *read_context(struct parser *parser, const struct plan_channel *channel)
{
    enum context_kind kind = read_name(parser, context_names, CONTEXT_KINDS);
    uint64_t slot = read_number(parser);
    const char *key = read_text(parser);

    require(parser, slot < (kind == CONTEXT_COUNTER ? channel->counter_count : 3));
    const struct context *context = parser->error ? NULL : context_find(kind, slot, key);
    if (!context)
        parser->error = parser->error ?: -ENOMEM;
    return context;
}

static const struct filter *read_filter(struct parser *parser, const struct plan_channel *channel, int depth)
{
    require(parser, depth < MAX_FILTER_DEPTH);
    struct filter *filter = allocate(parser, sizeof *filter);
    if (!filter)
        return NULL;
    filter->operation = read_name(parser, operation_names, OPERATIONS);
    if (filter->operation == OP_CONTEXT)
        filter->context = read_context(parser, channel);
    else if (filter->operation == OP_MATCH)
        filter->pattern = read_pattern(parser);
    else if (filter->operation <= OP_ELEMENT)
        filter->number = read_number(parser);
    require(parser, filter->operation != OP_FIELD || filter->number < channel->filter_field_count);
    if (filter->operation >= OP_ELEMENT)
        filter->left = read_filter(parser, channel, depth + 1);
    if (filter->operation >= OP_OR)
        filter->right = read_filter(parser, channel, depth + 1);
    return filter;
}

static void read_rule(struct parser *parser, const struct plan_channel *channel, struct rule *rule)
{
    for (uint64_t count = read_number(parser); count && !parser->error; count--)
        rule->kinds |= 1u << read_name(parser, kind_names, SOURCE_KINDS);
    rule->name = read_name_pattern(parser);
    struct name_pattern *exclusions = read_list(parser, sizeof *exclusions, &rule->exclusion_count);
    for (size_t i = 0; i < rule->exclusion_count; i++)
        exclusions[i] = read_name_pattern(parser);
    rule->exclusions = exclusions;
    rule->lowest_level = read_number(parser);
    rule->highest_level = read_number(parser);
    rule->contexts = read_number(parser);
    if (read_number(parser))
        rule->filter = read_filter(parser, channel, 0);
}

static void read_counters(struct parser *parser, struct plan_channel *channel)
{
    struct plan_counter *counters = read_list(parser, sizeof *counters, &channel->counter_count);
    uint32_t slots = 0;

    for (size_t i = 0; i < channel->counter_count; i++) {
        counters[i].field = read_text(parser);
        counters[i].spec = read_text(parser);
    }
    channel->counters = counters;
    struct string recipe = channel->counter_recipe = read_string(parser);
    require(parser, !channel->counter_count || counters_check_recipe(recipe.text, recipe.length, &slots));
    require(parser, slots == channel->counter_count);
}

static void read_contexts(struct parser *parser, struct plan_channel *channel)
{
    struct plan_context *contexts = read_list(parser, sizeof *contexts, &channel->context_count);

    for (size_t i = 0; i < channel->context_count; i++) {
        contexts[i].context = read_context(parser, channel);
        contexts[i].declaration = read_text(parser);
    }
    channel->contexts = contexts;
    channel->common_contexts = read_number(parser);
    channel->task_contexts = read_number(parser);
    require(parser, channel->common_contexts <= channel->context_count && channel->context_count <= MAX_CONTEXTS);
}

static const struct calls *read_calls(struct parser *parser)
{
    struct calls *calls = read_number(parser) ? allocate(parser, sizeof *calls) : NULL;

    if (calls) {
        calls->max_depth = read_number(parser);
        calls->c_functions = read_number(parser);
        calls->min_duration = read_number(parser);
        calls->include = read_string(parser);
        calls->exclude = read_string(parser);
    }
    return calls;
}

static void read_channel(struct parser *parser, struct plan_channel *channel)
{
    size_t start = parser->position;

    channel->name = read_text(parser);
    channel->trace_name = read_text(parser);
    channel->limits.ring_size = read_number(parser);
    channel->limits.file_size = read_number(parser);
    channel->limits.file_count = read_number(parser);
    channel->limits.total_size = read_number(parser);
    channel->metadata_head = read_text(parser);
    channel->metadata_tail = read_text(parser);
    read_counters(parser, channel);
    channel->layout_hash = hash_bytes(HASH_START, parser->plan->bytes + start, parser->position - start);
    read_contexts(parser, channel);
    channel->calls = read_calls(parser);
    channel->filter_fields = read_strings(parser, &channel->filter_field_count);
    struct rule *rules = read_list(parser, sizeof *rules, &channel->rule_count);
    for (size_t i = 0; i < channel->rule_count; i++)
        read_rule(parser, channel, &rules[i]);
    channel->rules = rules;
}

static void read_run(struct parser *parser, struct plan *plan)
{
    read_string(parser); /* Skip the settings that the plan was compiled from. Only the command uses them. */
    plan->serial = read_number(parser);
    plan->ledger_path = read_text(parser);
    plan->clock.wall_offset = read_number(parser);
    plan->clock.tick_offset = read_number(parser);
    plan->is_inherited = read_number(parser);
    plan->ancestor = read_number(parser);
    plan->has_pids = read_number(parser);
    plan->follows_forks = read_number(parser);
    uint64_t *pids = read_list(parser, sizeof *pids, &plan->pid_count);
    for (size_t i = 0; i < plan->pid_count; i++)
        pids[i] = read_number(parser);
    plan->pids = pids;
    struct plan_channel *channels = read_list(parser, sizeof *channels, &plan->channel_count);
    for (size_t i = 0; i < plan->channel_count; i++)
        read_channel(parser, &channels[i]);
    plan->channels = channels;
    require(parser, parser->position == plan->size);
}

/* A plan of version 1 is JSON. Read only what is needed to report that we cannot use it. */
static int parse_json(struct plan *plan)
{
    char *token = strstr(plan->bytes, "\"token\": \""), *output = strstr(plan->bytes, "\"output\": \"");

    if (!token || !output)
        return -EINVAL;
    plan->version = 1;
    plan->token = token += strlen("\"token\": \"");
    plan->output = output += strlen("\"output\": \"");
    plan->release = "0.1.0";
    *strchrnul(token, '"') = *strchrnul(output, '"') = 0;
    return -EPROTO;
}

int plan_parse(struct plan *plan, char *bytes, size_t size)
{
    struct parser parser = {plan, .position = strlen(PLAN_MAGIC)};

    *plan = (struct plan){.bytes = bytes, .size = size};
    if (strncmp(bytes, PLAN_MAGIC, strlen(PLAN_MAGIC)))
        return parse_json(plan);
    plan->version = read_number(&parser);
    plan->token = read_text(&parser);
    plan->output = read_text(&parser);
    plan->release = read_text(&parser);
    if (!parser.error && plan->version != PLAN_VERSION)
        return -EPROTO;
    read_run(&parser, plan);
    return parser.error;
}

void plan_free(struct plan *plan)
{
    while (plan->allocations) {
        struct allocation *next = plan->allocations->next;

        memory_free(plan->allocations);
        plan->allocations = next;
    }
    memory_free(plan->bytes);
    *plan = (struct plan){0};
}

bool plan_takes_process(const struct plan *plan, uint32_t pid)
{
    for (size_t i = 0; i < plan->pid_count; i++)
        if (plan->pids[i] == pid)
            return true;
    return !plan->has_pids;
}
