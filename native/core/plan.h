/* A plan: all that a process needs to know to write one run. The code in session/plan/ compiles it.
 *
 * The file is a sequence of numbers and strings. A number has 8 bytes. A string is a number, that many bytes, and a
 * NUL. Every version begins with the magic, the version, the token, the output folder and the release that wrote it. So
 * a core of any version can report a plan that it cannot read.
 */
#pragma once
#include "clock.h"
#include "filter.h"

#define PLAN_MAGIC "pmutplan"
#define PLAN_VERSION 3 /* Version 1 was JSON. */
#define MAX_PLAN_SIZE (64 << 20)

enum source_kind {
    SOURCE_TRACEPOINT, SOURCE_SPAN, SOURCE_LOG, SOURCE_GC, SOURCE_CALL, SOURCE_TASK,
    /* An event that says on whose behalf work runs. A channel takes these once it has a span or a call. */
    SOURCE_CAUSE,
    /* An event that says why a task is suspended. A channel takes these if it has a rule for them and follows tasks. */
    SOURCE_WAIT,
    SOURCE_KINDS
};

struct name_pattern {
    struct pattern pattern;
    bool matches_every_span;
};

struct rule {
    unsigned kinds; /* A bit for each source_kind that it selects. */
    struct name_pattern name;
    const struct name_pattern *exclusions;
    size_t exclusion_count;
    int64_t lowest_level, highest_level;
    uint64_t contexts; /* A bit for each of the channel's contexts that this rule adds to its events. */
    const struct filter *filter;
};

/* Which function calls to record. */
struct calls {
    uint64_t max_depth, c_functions; /* A depth of 0 is no limit. */
    uint64_t min_duration;           /* In nanoseconds. 0 keeps all calls. */
    struct string include, exclude;  /* Patterns for fnmatch, each with a NUL after it. */
};

struct stream_limits {
    uint64_t ring_size, file_size, file_count, total_size; /* 0 means no ring, or no limit. */
};

struct plan_context {
    const struct context *context;
    const char *declaration; /* Its line of metadata. */
};

struct plan_counter {
    const char *field, *spec;
};

struct plan_channel {
    const char *name, *trace_name;
    /* A hash of all that the channel's files depend on. While it stays the same, a new plan continues the same
     * files. */
    uint64_t layout_hash;
    struct stream_limits limits;
    const char *metadata_head, *metadata_tail; /* The process adds its own lines of `env` between them. */

    struct string counter_recipe;
    const struct plan_counter *counters;
    size_t counter_count;

    const struct plan_context *contexts;
    size_t context_count, common_contexts; /* Every event has the first `common_contexts` of them. */
    uint64_t task_contexts;                /* A bit for each further context that a task switch has. */

    const struct calls *calls;
    const struct string *filter_fields;
    size_t filter_field_count;
    const struct rule *rules;
    size_t rule_count;
};

struct plan {
    uint64_t version;
    const char *token, *output, *release;

    uint64_t serial;
    /* Empty if the run belongs to another user. This user then keeps its own ledger in the output. */
    const char *ledger_path;
    struct clock_reference clock;
    bool is_inherited; /* The plan is on a board that only the environment names. */
    /* If this pid is not 0, the plan is not for joining. It makes a descendant of that process report that it has not
     * found the run's own board. */
    uint32_t ancestor;
    bool has_pids, follows_forks;
    const uint64_t *pids;
    size_t pid_count;
    const struct plan_channel *channels;
    size_t channel_count;

    char *bytes;
    size_t size;
    struct allocation *allocations;
};

/* Parse `bytes`, which must be followed by a NUL. The plan takes them over, so call plan_free whatever the result is.
 * Returns 0, -EPROTO for a plan of another version, -EINVAL for a damaged plan, or -ENOMEM. */
int plan_parse(struct plan *plan, char *bytes, size_t size);
void plan_free(struct plan *plan);
bool plan_takes_process(const struct plan *plan, uint32_t pid);
