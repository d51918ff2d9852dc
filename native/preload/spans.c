/* The spans of pmutrace.h, which give the same events as Python's. */
#include "base/memory.h"
#include "base/text.h"
#include "emit.h"
#include "quick.h"
#include "start.h"

#define KNOWN_NAMES 4096 /* The cache of names is bounded, because a program may use a new name for every span. */
#define TRIES 8
#define USUAL_DEPTH 16
#define IDS_PER_BLOCK 1024
#define NATIVE_ID (1ull << 39) /* This bit keeps our ids apart from those of Python's spans in the same process. */

struct span {
    struct source begin, end;
    bool is_known; /* It is in known_spans. If not, it is freed when it ends. */
    char name[];
};

/* One execution of a span that some channel records. */
struct active_span {
    struct span *span;
    uint64_t id, channels, epoch;
    size_t depth;
    struct active_span *outer;
};

static struct span *known_spans[KNOWN_NAMES];
static struct span *unnamed; /* A span that cannot be looked up is counted as lost under this one. */

static __thread struct {
    size_t depth;
    uint64_t last_id;
    struct active_span *innermost, usual[USUAL_DEPTH];
} own;

static struct span *make_span(const char *name, size_t length)
{
    static const char *const fields[] = {"span_name", "span_id", "tid"};
    struct declaration declaration = {.kind = SOURCE_SPAN, .name = "span:begin", .codes = "sQi", .fields = fields};
    const struct event_class *begin = source_declare(&declaration);

    declaration.name = "span:end";
    const struct event_class *end = source_declare(&declaration);
    struct span *span = begin && end ? memory_allocate(sizeof *span + length + 1) : NULL;
    if (!span)
        return NULL;
    struct string own_name = {memcpy(span->name, name, length), length};
    source_init(&span->begin, (struct subject){begin, .name = own_name});
    source_init(&span->end, (struct subject){end, .name = own_name});
    span->end.skips_filters = true;
    return span;
}

static void release_span(struct span *span)
{
    if (span->is_known)
        return;
    source_free(&span->begin);
    source_free(&span->end);
    memory_free(span);
}

static struct span *find_span(const char *name)
{
    size_t length = strlen(name), tries = 0;
    uint64_t hash = hash_bytes(HASH_START, name, length);
    struct span *span, *none = NULL;

    for (; tries < TRIES && (span = load_acquire(known_spans[(hash + tries) % KNOWN_NAMES])); tries++)
        if (likely(!strcmp(span->name, name)))
            return span;
    tracer_pause(own_thread);
    if ((span = make_span(name, length)) && tries < TRIES) {
        span->is_known = true;
        if (!__atomic_compare_exchange_n(
                &known_spans[(hash + tries) % KNOWN_NAMES], &none, span, false, __ATOMIC_RELEASE, __ATOMIC_RELAXED))
            span->is_known = false;
    }
    tracer_resume(own_thread);
    return span;
}

static uint64_t next_id(void)
{
    static uint64_t blocks;

    if (own.last_id % IDS_PER_BLOCK == 0)
        own.last_id = fetch_add(blocks, 1) * IDS_PER_BLOCK;
    return (uint64_t)load_relaxed(tracer.pid) << 40 | NATIVE_ID | ++own.last_id;
}

/* A span's end goes only to the channels that got its beginning. So it does not go to a run that was joined later, and
 * a forked child does not write it. */
static void write_event(struct source *source, struct active_span *active, const void *ip)
{
    struct thread *thread = guard_thread();
    struct string name = source->subject.name;
    struct quick_event quick;
    char *cursor = thread ? quick_begin(&quick, source, thread, 0, name.length + 1 + 8 + 4) : NULL;

    if (cursor && (!active->epoch || active->epoch == tracer.epoch)) {
        active->channels = 1ull << quick.binding->slot;
        active->epoch = tracer.epoch;
        quick_commit(&quick, put(put(put_short(cursor, name.text, name.length + 1), &active->id, 8), &thread->tid, 4));
        return;
    }
    if (cursor)
        quick_cancel(&quick);
    struct value fields[] = {value_text(name.text, name.length), value_number(CODE_U64, active->id),
        value_number(CODE_S32, thread ? thread->tid : 0)};
    struct event event = {source, fields, .wanted = active->channels, .newest_channel = active->epoch};
    emit(thread, &event, ip);
    active->channels = event.taken;
    active->epoch = event.epoch;
}

static void miss_span(void)
{
    if (unnamed) {
        guard_miss(&unnamed->begin);
        guard_miss(&unnamed->end);
    }
}

static void open_span(struct span *span, const void *ip)
{
    struct active_span *active = own.depth <= USUAL_DEPTH ? &own.usual[own.depth - 1] : memory_allocate(sizeof *active);

    if (!active) {
        miss_span();
        return release_span(span);
    }
    *active = (struct active_span){span, next_id(), ALL_CHANNELS, .depth = own.depth, .outer = own.innermost};
    own.innermost = active;
    write_event(&span->begin, active, ip);
}

static void begin_span(const char *name)
{
    bool is_entered = preload_start() && guard_enter();

    own.depth++;
    if (!is_entered)
        return miss_span();
    if (tracer_is_recording()) {
        struct span *span = find_span(name ?: "(null)");

        if (!span)
            miss_span();
        else if (source_is_enabled(&span->begin))
            open_span(span, __builtin_return_address(0));
        else
            release_span(span);
    }
    guard_leave();
}

static void end_span(void)
{
    struct active_span *active = own.innermost;

    if (!own.depth)
        return preload_note("a program called pmutrace_span_end with no span open in that thread");
    if (!active || active->depth != own.depth || !guard_enter()) {
        own.depth--;
        return;
    }
    if (active->channels)
        write_event(&active->span->end, active, __builtin_return_address(0));
    release_span(active->span);
    own.innermost = active->outer;
    if (own.depth-- > USUAL_DEPTH)
        memory_free(active);
    guard_leave();
}

/* Programs that were built with pmutrace.h look for this, so it can never change. */
EXPORTED const struct {
    void (*begin)(const char *name);
    void (*end)(void);
} pmutrace_spans_1 = {begin_span, end_span};

__attribute__((constructor)) static void prepare_for_losses(void)
{
    if (preload_start() && guard_enter()) {
        unnamed = make_span("", 0);
        guard_leave();
    }
}
