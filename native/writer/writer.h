/* What the files of the user domain's writer share.
 *
 * The GIL guards everything here. An append runs no Python code, so it is never interleaved with another.
 * Whatever can run Python code (conversions, providers, the runtime) comes before it. The one lock, in
 * runtime.c, orders the runtime's Python code, and is only ever waited for without the GIL.
 *
 * After fork the child keeps its own Thread and nothing else: it has no stream mapped until it joins anew.
 */
#pragma once
#include <Python.h>
#include <stdbool.h>
#include <structmember.h>
#include <sys/prctl.h>
#include <sys/stat.h>

#include "counters.h"
#include "packet.h"

#pragma GCC visibility push(hidden)

#define always_inline inline __attribute__((__always_inline__))
#define likely(condition) __builtin_expect(!!(condition), 1)
#define unlikely(condition) __builtin_expect(!!(condition), 0)
#define publish(place, value) __atomic_store_n(&(place), value, __ATOMIC_RELEASE)

#define MAX_STREAMS 64
#define MAX_FIELDS 64
#define MAX_CONTEXTS 64
#define SPAN_FIELDS 3 /* name, id and tid, before a span's own */
#define ALL_STREAMS UINT64_MAX

/* clock.c */

extern struct event_clock {
    uint64_t cycles, ns; /* The last real read. */
    uint64_t life;       /* For how many cycles after it time may be extrapolated. */
    uint64_t scale;      /* Nanoseconds a cycle, times 2^32. */
    uint64_t latest;
} event_clock;

uint64_t clock_read_exactly(void);

/* Every time in a stream comes from here, and is later than the one before. */
static inline uint64_t clock_now(void)
{
    uint64_t elapsed = UINT64_MAX, now;

#ifdef __x86_64__
    if (event_clock.life)
        elapsed = __builtin_ia32_rdtsc() - event_clock.cycles;
#endif
    if (likely(elapsed < event_clock.life))
        now = event_clock.ns + (elapsed * event_clock.scale >> 32);
    else
        now = clock_read_exactly();
    return event_clock.latest = Py_MAX(now, event_clock.latest + 1);
}

/* values.c */

/* How a value is stored. agent/layout.py has the CTF type of each. */
enum code {
    CODE_NONE = 0,
    CODE_BOOL = '?',
    CODE_S32 = 'i',
    CODE_U32 = 'I',
    CODE_S64 = 'q',
    CODE_U64 = 'Q',
    CODE_DOUBLE = 'd',
    CODE_STRING = 's',
    CODE_BYTES = 'y',
    CODE_PROCNAME = 'p',
    CODE_COUNTER = 'c', /* `integer` is a slot of the reader. */
};

#define PROCNAME_SIZE 17
#define MAX_LENGTH 65536 /* of a string or bytes */

struct value {
    union {
        int64_t integer;
        double real;
        const char *text; /* A string's has its NUL after it. */
    };
    uint32_t length;
    char code;
    PyObject *owner; /* Keeps `text` alive, where the caller's object does not. */
};

bool value_adopt(struct value *value, char code, PyObject *object);
bool value_convert_slowly(struct value *value, PyObject *object);

/* Whether this is a plain int of one digit, whose value can be had without a call. */
static inline bool is_small_int(PyObject *object, int64_t *value)
{
#if PY_VERSION_HEX >= 0x030C0000
    if (!PyLong_CheckExact(object) || !PyUnstable_Long_IsCompact((PyLongObject *)object))
        return false;
    *value = PyUnstable_Long_CompactValue((PyLongObject *)object);
#else
    if (!PyLong_CheckExact(object) || (size_t)(Py_SIZE(object) + 1) > 2)
        return false;
    *value = Py_SIZE(object) * (int64_t)((PyLongObject *)object)->ob_digit[0];
#endif
    return true;
}

/* On failure an exception is set. `object` must outlive the value. */
static inline bool value_convert(struct value *value, char code, PyObject *object)
{
    value->code = code;
    value->owner = NULL;
    return (code == CODE_S64 && is_small_int(object, &value->integer)) || value_convert_slowly(value, object);
}

static inline struct value value_number(char code, uint64_t number)
{
    return (struct value){.integer = number, .code = code};
}

static inline struct value value_text(const char *text, size_t length)
{
    return (struct value){.text = text, .length = length, .code = CODE_STRING};
}

static inline void values_release(struct value *values, Py_ssize_t count)
{
    while (count--)
        Py_XDECREF(values[count].owner);
}

/* stream.c */

/* A stream's hidden state file, as agent/remains.py reads it. */
struct state {
    uint64_t version;
    uint64_t sealed;   /* The session sets this when it stops. */
    uint64_t progress; /* Twice the events written, plus one during an append. */
    uint64_t pending;  /* The content_size that the append in flight is about to store, or 0. */
    uint64_t lost;
    uint64_t removed_files;
    uint64_t slot_size, slot_count; /* of a ring */
    uint64_t claimed, begun;        /* How many of a ring's packets it has started, and finished, to set up. */
};

typedef struct Binding Binding;

typedef struct {
    PyObject_HEAD
    char *cursor, *limit; /* Up to `limit`, a store takes no page fault. */
    struct packet *packet;
    volatile struct state *state;
    int slot; /* in `streams` and in each thread's `lanes` */
    bool closed, follows_tasks;
    uint64_t serial, written;
    uint32_t counter_count;
    PyObject *open_reader;
    Binding *task_switch;

    char *window, *window_end;
    struct packet *gap; /* The window's last packet of losses. */
    PyObject *stem; /* The files' path, without their number. */
    int fd;
    struct stat identity;
    uint64_t file_number, file_size, total_size, next_window, starved_until;
    uint64_t tracefile_size, tracefile_count, max_size;
    struct state unshared; /* Stands in while there is no state file. */
} Stream;

extern PyTypeObject Stream_Type;
extern Stream *streams[MAX_STREAMS];
extern int stream_slots; /* No slot from here on has been used. */
extern uint64_t last_serial;

bool stream_make_room(Stream *stream, size_t size);
void stream_lose(Stream *stream);
void streams_lose(void);
void streams_touch(void);
void streams_after_fork(void);

/* threads.c */

typedef struct Thread {
    uint32_t tid, depth;
    bool busy;      /* In the runtime's Python code. */
    bool providing; /* No context provider may be called. */
    bool dead;
    int hushes;
    uint64_t procname_tick, task_version;
    char procname[PROCNAME_SIZE];
    PyObject *task, *stepping; /* Borrowed. */
    PyObject *deferred;        /* Events that were hit while it was busy. */
    PyObject *interruption;    /* What a signal handler raised while it was busy. */
    struct Thread *next;
    struct lane *lanes[MAX_STREAMS];
} Thread;

extern Thread *last_thread;
extern void *last_thread_id;
extern uint32_t process_id;

Thread *thread_find(void);
void lanes_close(int slot);
void threads_reap(void);
void threads_after_fork(void);
int threads_init(void);

static inline void *thread_pointer(void)
{
#if defined(__x86_64__) /* GCC has the builtin there only from version 11. */
    void *pointer;

    __asm__("mov %%fs:0, %0" : "=r"(pointer));
    return pointer;
#else
    return __builtin_thread_pointer();
#endif
}

/* NULL if there is no memory. */
static inline Thread *thread_current(void)
{
    Thread *thread = __atomic_load_n(&last_thread, __ATOMIC_RELAXED);

    return likely(thread && last_thread_id == thread_pointer()) ? thread : thread_find();
}

/* lanes.c */

#define WATCHED_HEADS 3

/* One thread's way into one stream. */
struct lane {
    Reader *reader;
    const void *task; /* The task that the stream last said this thread runs. */
    bool hushed;

    /* Until then, and while these heads of the reader's rings stand still, only the clocks move. */
    uint64_t steady_until, last_read;
    struct {
        const volatile __u64 *head;
        uint64_t seen;
    } watched[WATCHED_HEADS];

    struct tally {
        uint64_t base, clock_mask; /* See lane_count. */
        uint64_t bias;             /* What the tracer's own work has added to the counter. */
        uint64_t before;           /* The reader's value when the hush began. */
    } counters[];
};

struct lane *lane_open(Thread *thread, Stream *stream);
void lane_read_anew(struct lane *lane, uint32_t count, uint64_t now);
void hush_begin(Thread *thread);
void hush_end(Thread *thread);

static always_inline void lane_read(struct lane *lane, uint32_t count, uint64_t now)
{
    uint64_t moved = now >= lane->steady_until;

    for (int i = 0; !moved && i < WATCHED_HEADS; i++)
        moved = *lane->watched[i].head ^ lane->watched[i].seen;
    if (unlikely(moved))
        lane_read_anew(lane, count, now);
    lane->last_read = now;
}

/* A counter as of the lane's last read. */
static always_inline uint64_t lane_count(const struct lane *lane, int slot)
{
    return lane->counters[slot].base + (lane->last_read & lane->counters[slot].clock_mask);
}

/* board.c */

struct page {
    const volatile uint64_t *generation;
    uint64_t seen;
    char *path;
    struct stat identity;
};

extern struct board {
    struct page *pages; /* Those that are mapped come first. */
    int mapped, count;
    bool recording, stale, rebind;
    uint64_t next_tick, ticks;
    uint64_t epoch; /* Bindings from an earlier one are out of date. */
} board;

#define TICK_NS 40000000
#define COARSE_LAG_NS 10000000 /* The most by which the coarse clock is behind. */

bool board_catch_up(void);
PyObject *board_watch(PyObject *module, PyObject *paths);
PyObject *board_refresh(PyObject *module, PyObject *unused);

static inline uint64_t coarse_now(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
    return now.tv_sec * 1000000000ull + now.tv_nsec;
}

static inline bool board_moved(void)
{
    for (int i = 0; i < board.mapped; i++)
        if (unlikely(*board.pages[i].generation != board.pages[i].seen))
            return true;
    return false;
}

/* Whether any run may want an event. This is all that a disabled event costs. */
static inline bool is_recording(void)
{
    if (unlikely(coarse_now() >= board.next_tick || board_moved()))
        return board_catch_up();
    return board.recording;
}

/* runtime.c */

struct excursion {
    sigset_t signals;
    bool locked;
};

extern PyObject *runtime; /* pmutrace.agent.runtime */

bool runtime_enter(Thread *thread, struct excursion *excursion, bool lock);
void runtime_leave(Thread *thread, struct excursion *excursion);
PyObject *runtime_checked(Thread *thread, PyObject *result);
void runtime_complain(Thread *thread, const char *function, PyObject *subject);
void runtime_after_fork(void);
void swallow_exception(Thread *thread);

/* contexts.c */

struct context {
    int kind;
    int slot;      /* of a counter */
    PyObject *key; /* of a provider */
};

extern PyObject *providers;

bool context_parse(struct context *context, PyObject *description);
void context_get(const struct context *context, Thread *thread, struct value *value, bool typed);
int contexts_init(PyObject *module);

enum { CONTEXT_COUNTER, CONTEXT_VTID, CONTEXT_VPID, CONTEXT_PROCNAME, QUICK_CONTEXTS };

static inline const char *thread_procname(Thread *thread)
{
    if (unlikely(thread->procname_tick != board.ticks)) {
        prctl(PR_GET_NAME, thread->procname);
        thread->procname_tick = board.ticks;
    }
    return thread->procname;
}

/* filter.c */

struct node;

struct node *filter_compile(PyObject *tree);
bool filter_accepts(const struct node *filter, Thread *thread, Stream *stream, const struct value *fields);
void filter_free(struct node *filter);

/* events.c */

/* How one source's events go into one stream. */
struct Binding {
    PyObject_HEAD
    Stream *stream;
    int id; /* Negative if the event could not be declared, so that each one is lost. */
    int context_count;
    bool has_counters;
    size_t head_size; /* Of the header and the contexts, or 0 if some context is not a quick one. */
    struct context *contexts;
    struct node *filter;
    PyObject *description; /* Keeps the stream, and the strings of the contexts and the filter, alive. */
};

typedef struct {
    PyObject_HEAD
    uint64_t epoch;
    PyObject *bindings;
    const Binding *quick; /* The only one, if quick_begin can serve it. */
    Py_ssize_t field_count;
    const char *codes;
    bool in_task; /* Analysis charges it to an asyncio task. */
    PyObject *kind, *selector, *name, *fields, *code_text;
    int level;
} Source;

extern PyTypeObject Binding_Type, Source_Type;

bool source_bind(Source *source, Thread *thread);
uint64_t source_emit(Source *source, Thread *thread, const struct value *fields, uint64_t wanted);
void source_refuse(Source *source, Thread *thread);
void announce_task(Thread *thread, PyObject *task);

/* Whether any stream takes this source's events. Call is_recording first. */
static inline bool source_is_enabled(Source *source, Thread *thread)
{
    if (unlikely(source->epoch != board.epoch) && !source_bind(source, thread))
        return false;
    return PyTuple_GET_SIZE(source->bindings) > 0;
}

/* source.c */

void source_hit(Source *source, PyObject *const *args, Py_ssize_t count, PyObject *names);
void emit_deferred(Thread *thread);

/* collections.c */

PyObject *collection_callback(PyObject *module, PyObject *sources);

/* span.c */

extern PyTypeObject Span_Type;

int spans_init(void);
PyObject *spans_attach(PyObject *module, PyObject *spans);

/* tasks.c */

extern struct task_search {
    PyObject *modules; /* sys.modules, while asyncio has not been found there */
    uint64_t seen;
} task_search;

PyObject *task_find(Thread *thread);
void task_name(PyObject *task, struct value *value);
void tasks_follow(void);

/* Borrowed, or NULL outside any task. It looks for asyncio only once something is imported, or at the next tick. */
static always_inline PyObject *task_current(Thread *thread)
{
    if (task_search.modules && task_search.seen == PyDict_GET_SIZE(task_search.modules) + board.ticks)
        return NULL;
    return task_find(thread);
}

/* calls.c */

extern PyMethodDef call_methods[];

#pragma GCC visibility pop
