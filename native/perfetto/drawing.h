/* The state of one drawing. A drawing turns the events and slices of one CTF trace into Perfetto's packets.
 *
 * The fold calls it through include/fold_listener.h. Python does the work that is needed only once for each thread,
 * address or stack: see export/perfetto/callbacks.py.
 *
 * To intern a name is to write it once with a number, and to write only that number afterwards. An event is early if
 * it comes before `--begin`. It changes the state, but is not drawn.
 */
#pragma once
#include "fold_listener.h"
#include "pair_table.h"

#define BIT(number) (UINT64_C(1) << (number))
#define NOT_READ UINT64_MAX
enum { NO_SLOT = -1, NO_ID = -1, MAX_COUNTERS = 62 };

typedef struct {
    uint8_t *bytes;
    size_t used, size;
} Buffer;

/* The type of a field. export/perfetto/classes.py has the same numbers. */
typedef enum { SIGNED, UNSIGNED, BOOLEAN, FLOAT, TEXT, BLOB, ARRAY, STRUCT, VARIANT, ABSENT, STACK } Form;

typedef struct Shape {
    Form form;
    PyObject *name; /* borrowed */
    size_t member_count;
    struct Shape *members;
} Shape;

typedef struct {
    int slot;
    uint64_t key; /* its interned name */
    Shape shape;
} Argument;

/* What to draw for one class of events. Each member in SLOTS is an index into the event's values, or NO_SLOT. */
#define SLOTS(X) X(tid) X(pid) X(comm) X(cpu) X(name) X(id) X(address) X(state) X(other_tid) X(other_comm) \
    X(priority) X(other_priority) X(target_cpu) X(stack_pid) X(stack_ip) X(stack_chain)
typedef struct {
    Action action;
    uint64_t event_name, slice_name; /* interned */
    int *counters;
    size_t argument_count;
    Argument *arguments;
#define DECLARE(slot) int slot;
    SLOTS(DECLARE)
#undef DECLARE
} Class;

/* A span or call that has begun. It is written when it ends, because its track is not known before that. */
typedef struct Slice {
    struct Slice *below, *next_made; /* `below` is the slice that it began in, or the next free slice. */
    struct Lane *lane;
    struct Thread *thread;
    int64_t begin;
    bool is_early;       /* It began before `--begin`. */
    bool is_overlapping; /* The slice that it began in has ended, so it needs an extra track. */
    Buffer fields;       /* its name and arguments */
    uint64_t counts[];   /* the counts when it began */
} Slice;

/* A track for overlapping slices. It is used again once its last slice has ended. */
typedef struct ExtraTrack {
    struct ExtraTrack *next;
    uint64_t track;
    int64_t free_since;
} ExtraTrack;

typedef enum { SPANS, CALLS, SYSCALLS, TASK_STEPS, COLLECTIONS, LANE_KINDS } LaneKind;

/* A lane holds the slices of one kind that one thread or task has. They nest, so they can share a track. */
typedef struct Lane {
    struct Owner *owner;
    LaneKind kind;
    uint64_t track; /* 0 until something is drawn on it */
    int64_t last_end;
    Slice *top;
    ExtraTrack *extras, *last_extra; /* in the order in which they became free */
} Lane;

/* The owner of some lanes: a thread or a task. */
typedef struct Owner {
    uint64_t track, parent; /* A task's track is 0 until something is drawn on it. */
    Value name;
    size_t open_spans;
    Lane *lanes[LANE_KINDS];
} Owner;

/* The counter tracks of a thread or a CPU, with the last readings. */
typedef struct {
    int64_t time; /* of the last readings */
    int64_t due;  /* the earliest time at which more readings are drawn */
    bool has_readings;
    uint64_t *tracks, *readings;
} CounterTracks;

typedef struct Thread {
    struct Thread *next;
    Owner own, *running;
    uint64_t process; /* its track */
    int64_t first, last;
    CounterTracks counters;
    Slice *step; /* the slice that shows which task it is running */
    uint64_t losses_at_step;
} Thread;

typedef struct Drawing {
    Listener listener;
    PyObject *callbacks;
    void **blocks; /* all that `allocate` gave */
    Class *classes;
    size_t first_class, class_count, drawn_period_count;
    int counter_count, is_per_cpu, has_switches, follows_tasks, priority_offset;
    LaneKind main_lane; /* the kind of lane that uses its owner's own track */
    int64_t begin;               /* the time of `--begin` */
    int64_t (*drawn_periods)[2]; /* the periods whose scheduling another channel has drawn already */
    uint64_t counter_keys[MAX_COUNTERS], inexact_key, resumed_key, tid_key;

    /* Python gives its tracks and names even numbers, and C gives them odd ones, so the two never clash. */
    uint64_t machine, next_track, next_name;
    Buffer output, fields, more_fields;

    /* The event that is being folded. `class` is NULL if there is none to draw. */
    const Event *event;
    const Class *class;
    int64_t time;
    bool is_early, is_drawn;
    Thread *thread;
    struct Cpu *cpu;

    PairTable names, functions, gaps, threads_by_id, tasks, cpus_by_number, tracks, states, followed, first_tids;
    Thread *threads;
    struct Cpu *cpus;
    Slice *free_slices, *all_slices;
    uint64_t events, timeless, losses;
    int64_t first;
} Drawing;

/* support.c */
_Noreturn void fail(Drawing *);
void *allocate(Drawing *, size_t size); /* zeroed, and kept until the drawing ends */
Value copy_text(Drawing *, const Value *);
/* Call a method of `callbacks`, which must return a tuple of `count` numbers. */
void call_python(Drawing *, uint64_t *results, size_t count, const char *method, const char *format, ...);

/* packets.c */
void buffer_grow(Drawing *, Buffer *, size_t more);
void put_text(Drawing *, Buffer *, int field, const Value *);
void put_name(Drawing *, Buffer *, const Value *);
void write_packet(Drawing *, int field, const Buffer *);
void write_timed_packet(Drawing *, int64_t time, int field, const Buffer *);
void write_track_event(Drawing *, int type, uint64_t track, int64_t time, const Buffer *fields);
uint64_t write_track(Drawing *, uint64_t parent, const Value *name);
void flush_output(Drawing *);

/* arguments.c */
void put_number_argument(Drawing *, Buffer *, uint64_t key, uint64_t number);
void put_text_argument(Drawing *, Buffer *, uint64_t key, const Value *);
void put_arguments(Drawing *, Buffer *);
void merge_arguments(Drawing *, Buffer *, bool replaces);
void call_with_stack(Drawing *, const char *method, uint64_t results[2]);
void draw_instant(Drawing *, uint64_t track, uint64_t name);

/* lanes.c */
Lane *lane_of(Drawing *, Owner *, LaneKind);
uint64_t lane_track(Drawing *, Lane *);
Slice *slice_begin(Drawing *, Thread *, Lane *, const uint64_t *counts);
void slice_end(Drawing *, Slice *, int64_t time, const uint64_t *counts, uint64_t unread, unsigned reasons);

/* counter_tracks.c */
void counter_tracks_start(Drawing *, CounterTracks *, const uint64_t *tracks);
void counter_tracks_add(Drawing *, CounterTracks *);
void counter_tracks_draw(Drawing *, CounterTracks *);

/* user.c and kernel.c */
void user_before(Drawing *);
Slice *user_open(Drawing *, const uint64_t *counts);
void user_finish(Drawing *);
void kernel_before(Drawing *, bool follows_gap);
Slice *kernel_open(Drawing *, const uint64_t *counts);
void kernel_after(Drawing *);
void kernel_finish(Drawing *);

/* The value for a key in a table. A new key is added, with a value that is all zeros. */
static inline void *entry_of(Drawing *self, PairTable *table, uint64_t a, uint64_t b)
{
    void *entry = pair_find(table, a, b);
    if (!entry && !(entry = pair_add(table, a, b)))
        fail(self);
    return entry;
}

static inline const Value *value_at(const Drawing *self, int slot)
{
    static const Value empty = {.text = ""};
    return slot == NO_SLOT ? &empty : &self->event->values[slot];
}

/* The pid, tid or CPU number in a slot. Returns NO_ID if there is none, or if it is too large for Perfetto. */
static inline int id_at(const Drawing *self, int slot)
{
    return slot != NO_SLOT && self->event->values[slot].u <= INT32_MAX ? (int)self->event->values[slot].u : NO_ID;
}

static inline uint64_t reading_of(const Drawing *self, int counter)
{
    int slot = self->class->counters[counter];
    return slot == NO_SLOT ? NOT_READ : self->event->values[slot].u;
}

static inline bool is_same_text(const Value *a, const Value *b)
{
    return a->size == b->size && !memcmp(a->text, b->text, a->size);
}
