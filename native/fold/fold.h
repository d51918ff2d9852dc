/* The state of one fold: a pass over one CTF trace that turns cumulative counters into sums.
 *
 * A *measure* is the time or a counter. The *delta* between two readings of a CPU or a thread goes to the
 * *strand* that ran, which is a thread or an asyncio task with its stack of open frames.
 * analysis/plan.py has the same enumerations.
 */
#pragma once
#include "fold_listener.h"
#include <stddef.h>

/* ELAPSED belongs to whole calls, so deltas begin at TIME. */
enum { ELAPSED, TIME, FIRST_COUNTER, MAX_MEASURES = 64, QUAD = 4 };
#define likely(condition) __builtin_expect(!!(condition), 1)
#define unlikely(condition) __builtin_expect(!!(condition), 0)
#define BIT(measure) (UINT64_C(1) << (measure))

typedef enum { SPAN_ROW, FUNCTION_ROW, SYSCALL_ROW, SAMPLE_ROW, EVENT_ROW, ROW_KINDS } RowKind;
/* How a system call ends: with its own exit event, with its thread, with one of another name, or in either way. */
typedef enum { RETURNS, ENDS_THREAD, RETURNS_UNNAMED, MAY_REPLACE_THREAD } Return;
typedef enum { BY_NAME, BY_FIELD, BY_CPU } Grouping;
/* What the stack of an event that is no sample counts for. */
typedef enum { NO_WEIGHT, BY_EVENT, BY_ABSENCE } Weight;
enum { TOO_DEEP = 1, TOO_WIDE = 2 };
/* More reasons, which apply only to `caused`. */
enum { STILL_RUNNING = REASONS, UNLINKED };
/* A task that BLOCKS holds up its loop: it is the thread's current one, and the thread waits. */
typedef enum {
    ON_CPU, FOR_CPU, FOR_GIL, BLOCKS_IN_SLEEP, BLOCKS_IN_IO, BLOCKS_IN_LOCK, BLOCKS_IN_OTHER,
    FOR_LOOP, FOR_SLEEP, FOR_IO, FOR_LOCK, FOR_OTHER, WAIT_STATES,
} WaitState;
enum { WAIT_KINDS = 7 }; /* that a report tells apart */
enum { RUNNING, WAITING, SLEEPING, BLOCKED, STATES, UNKNOWN = STATES };
enum { RATE_TABLE, STATE_TABLE, STACK_TABLE, TIMELINE_TABLES };

enum {
    NO_SLOT = -1,
    TEXT_FORMAT = -1,  /* A row's key is text. From 0 on it is a number, which Python formats. */
    OTHER_FORMAT = -2, /* The row of all that came after the limit. */
    REST_FORMAT = -3,  /* The row of the counts that no event with the field followed. */
    LINE_FORMAT = -4,  /* From here down, the key is the name of a function whose first line is so much lower. */
    MAX_LINE = 1 << 30,
    GAPS = 1024, GAP_STEP = 4, /* A histogram of the time from any event to a call's event, in ns. */
    MAX_ROWS = 20000,  /* of each kind */
    MAX_SITES = 500000, /* the rows of functions or lines in stacks */
    MAX_NODES = 100000,
    MAX_TREE_DEPTH = 256,
    MAX_SAMPLE_DEPTH = 1024,
    MAX_STACK = 65536,
    MAX_PARKED = 256,
    NAME_SIZE = 64,
};

/* For each reason, the measures that it makes inexact. */
typedef struct {
    uint64_t any, of[REASONS];
} Doubts;

typedef struct {
    uint64_t a, b;
    void *value; /* NULL in an empty slot */
} Entry;

typedef struct {
    Entry *entries;
    size_t size, used;
} Map;

typedef struct {
    uint64_t value, count;
} Bin;

typedef struct {
    uint64_t *counts; /* of the buckets from `lowest` on */
    uint32_t lowest, length;
    Bin *bins; /* the values that a bucket would round, while they are few */
    uint32_t size, used;
    bool is_rounded;
} Distribution;

typedef struct Row {
    struct Row *next, *twin; /* in order of creation; with the same hash */
    RowKind kind;
    int format;
    char *key;
    size_t key_size, index;
    char *file;                            /* of a Python function */
    bool has_other_file;                   /* A function of another file has the same name and first line. */
    size_t file_size, text;                /* `text` is its name's number in slices.c plus 1, or 0 */
    uint64_t call_events, own_call_events[2]; /* of calls, within its total; within its self, as in `gaps` */
    uint64_t calls, counted, open, last_sample;
    Doubts doubts;
    uint64_t *total, *extra; /* The second is what ran elsewhere on its behalf. */
    uint64_t causes, stamp;  /* for causes.c */
    Doubts caused_doubts;
    unsigned caused_reasons; /* a bit for STILL_RUNNING, and one for UNLINKED */
    uint64_t waits[WAIT_KINDS];
    Distribution *per_call;
    Distribution unbroken; /* the calls whose TIME is their ELAPSED, which `per_call` has for neither */
    uint64_t own[];
} Row;

typedef struct Node {
    struct Node *next, *parent, *last_child;
    Row *row;
    size_t index, depth;
    uint64_t calls, inexact, own[];
} Node;

/* One frame of a sampled stack, and a whole stack, innermost first. */
typedef struct {
    Row *row;
    int traits;
} Site;

typedef struct {
    Site *sites;
    size_t size, used;
    int traits; /* of all its sites */
} Path;

/* One span, function call or system call. */
typedef struct Frame {
    struct Frame *next_free, *next_made;
    struct Frame *above, *below; /* in its strand's stack */
    struct Strand *strand;
    Row *row; /* NULL if neither it nor a frame beneath has the field that rows are grouped by */
    Node *node;
    struct Cause *cause; /* NULL until something is spawned inside it */
    RowKind kind;
    Return returns;
    bool is_call, is_outermost, began_outermost;
    uint64_t identity;                       /* a span's id, or the hash of a name */
    uint64_t serial, first_held, last_held;  /* its own, and those of the spans that it yielded inside */
    int64_t began, left;
    Doubts doubts;  /* since it was last entered; the frames below it have them all */
    uint64_t call_events; /* its strand's, when it was last settled */
    size_t slice;   /* its row in slices.c plus 1, or 0 */
    void *heard;    /* what the listener has for it, or NULL */
    uint64_t slice_id, slice_depth; /* of the nearest slice, for those inside it */
    uint64_t unfit; /* the measures for which this call is known only in part */
    uint64_t sums[]; /* the call's measures so far, then the strand's `spent` when they were last settled */
} Frame;

typedef struct {
    Frame **at;
    size_t size, used;
} Frames;

/* A list, since frames can leave from any place. */
typedef struct {
    Frame *top;
    size_t used;
} Stack;

/* A strand's part of waits.c. */
typedef struct {
    WaitState state, awaits; /* The second is the state while it is suspended. */
    bool has_ended;
    int64_t since, until;
    uint64_t awaited, times[WAIT_STATES];
    struct Strand *next, *previous; /* of those that await the same */
    struct Cause *helps;
} Waiting;

typedef struct {
    int64_t time, state;
} Change;

typedef struct {
    Change *at;
    size_t size, used;
} Changes;

typedef struct Strand {
    struct Strand *beneath; /* a task's thread */
    Stack stack;
    Frames parked;          /* generators and coroutines that have yielded */
    uint64_t process, task_id, losses_seen;
    bool is_running, has_returned;
    bool is_greenlet; /* Its thread's frames stand still while it runs. */
    bool is_unlinked; /* The tasks that it starts are not known. */
    uint64_t call_events, *spent;
    struct Cause *origin;
    struct Job *job;
    Waiting waiting;
} Strand;

/* The last readings of a thread's or a CPU's counters. */
typedef struct {
    bool has_begun;
    uint32_t stream;
    uint64_t gaps, *last; /* TIME's is the timestamp. */
    uint64_t read, known; /* the measures that it ever tried to read, and those that `last` holds */
} Source;

typedef struct {
    int64_t begin, end;
    uint64_t counted;
    Doubts doubts;
    uint64_t of[TIME + MAX_MEASURES];
} Delta;

/* One of the timeline's tables. */
typedef struct {
    char *bytes;
    uint32_t *slots;
    size_t used, size, slot_count;
    int shift; /* a bucket is 2**shift ns */
} Stretches;

typedef struct Thread {
    struct Thread *next;
    int64_t tid, pid; /* -1 if unknown */
    char name[NAME_SIZE];
    size_t name_size;
    bool is_in_scope;
    Strand strand, *task;
    Source source;
    int64_t last_cpu, last_seen, state_since;
    int state;
    uint64_t events, switches, losses, counted, in_state[STATES];
    Doubts doubts;
    Delta *carried; /* see count_event */
    uint64_t lane; /* on the timeline, or 0 */

    bool is_aside, has_served, is_listed, has_changes; /* The first: a greenlet runs. */
    uint64_t *aside, *outside;                         /* what it counted in greenlets; in no frame and for none */
    uint64_t *served, *served_bare;                    /* what it has yet to hand up; the part of that in no frame */
    Doubts served_doubts;
    struct Cause *serving;
    struct Thread *next_serving;
    WaitState wait;
    Changes changes;
} Thread;

typedef struct Cpu {
    struct Cpu *next;
    int64_t id;
    Source source;
    Thread *current;
    Delta *carried; /* for events of an unknown thread */
    uint64_t lane; /* on the timeline, or 0 */
} Cpu;

/* A field of a span, and the column of slices.c that it goes to. */
typedef struct {
    int slot, column;
    bool is_text, is_array;
} SliceField;

/* What to do with one class of events. The fields of SLOTS say where its values are. */
#define SLOTS(X) X(tid) X(pid) X(comm) X(cpu) X(key) X(name) X(id) X(state) X(other_tid) X(other_pid) \
    X(other_comm) X(address) X(stack) X(period) X(line) X(file) X(wait)
typedef struct {
    Action action;
#define DECLARE(slot) int slot;
    SLOTS(DECLARE)
#undef DECLARE
    int format, measure; /* of `key`; that a sample's period adds to */
    const char *label;   /* the event's or the system call's name */
    size_t label_size;
    uint64_t label_hash;
    Row *row;            /* the row of `label` */
    int *counters;       /* a slot for each measure */
    bool has_all_counters;
    Weight weight;
    Return returns;
    SliceField *fields;
    int field_count;
} Step;

typedef struct Block {
    struct Block *next, *previous;
    size_t size, padding;
} Block;

typedef struct {
    /* What was asked for. */
    int measures, width, buckets; /* quad.h explains the second. */
    uint64_t counters;            /* a mask of measures */
    uint64_t sampled;             /* those that only samples have */
    uint64_t *kept;               /* all ones for a measure, and 0 past the last */
    Grouping grouping;
    int is_per_cpu, has_switches, follows_tasks, is_foreign, wants_tree;
    Step *steps;
    size_t first_class, step_count;
    int64_t (*windows)[2]; /* when events were lost, in order of their beginning */
    size_t window_count;
    PyObject *symbol, *last_symbol;
    uint64_t gaps[2][GAPS]; /* before the events that open a frame, and those that close one */
    Listener *listener;    /* or NULL */
    struct Slices *slices; /* NULL if none are wanted */
    struct {
        int64_t begin;
        bool is_early;                /* No event has reached it yet. */
        uint64_t events, last_serial; /* of the events and the frames before it */
    } window;

    /* Failure unwinds to `escape`, and all memory is freed through `blocks`. */
    jmp_buf escape;
    PyThreadState *released;
    struct Ahead *ahead;
    Block blocks;
    size_t bytes;

    Map rows_by_key, nodes_by_row, threads_by_id, cpus_by_stream, tasks_by_id, spans_by_id;
    Map rows_by_address, sources_by_stream; /* for samples */
    Map absences;                           /* by thread id */
    Path path;
    uint64_t stacks;
    Map late_rows;                          /* by a span's id */
    const Step *step;                       /* of the event that is being folded, or NULL after the last */
    const Event *event;
    Map origins_by_id;
    Thread *serving;     /* a list that has all threads which serve a cause */
    uint64_t stamp;
    struct Waits *waits; /* NULL if they are not known */
    Row *rows, **rows_end, *other_rows[ROW_KINDS];
    Node *root, **nodes_end, *other_node;
    size_t nodes_kept; /* when the tree was last pruned */
    Thread *threads, *last_thread;
    Cpu *cpus;
    Delta *rest; /* see count_event */
    Frame *free_frames, *all_frames;
    Frames unfiled; /* the newest open spans, which are not yet in `spans_by_id` */
    size_t row_count, rows_of_kind[ROW_KINDS], node_count, next_window;
    uint64_t serial, events, unmatched, threadless;
    int tree_cuts;
    int64_t first, now, lost_until;

    Stretches stretches[TIMELINE_TABLES];
    uint64_t lane_count;
} Fold;

/* memory.c */
void *allocate(Fold *, size_t size); /* zeroed */
void release(Fold *, void *);
void release_all(Fold *);

/* map.c */
void map_put(Fold *, Map *, uint64_t a, uint64_t b, void *value);
void map_remove(Map *, uint64_t a, uint64_t b);

/* distribution.c */
void distribution_add_slowly(Fold *, Distribution *, uint64_t value);
PyObject *distribution_pairs(Fold *, Distribution *, const Distribution *more);
PyObject *percentiles(PyObject *module, PyObject *args);

/* rows.c */
Row *row_of(Fold *, RowKind, int format, const void *key, size_t size);
Row *row_of_label(Fold *, Step *, RowKind);
Row *row_of_field(Fold *, const Step *, const Event *, RowKind);
void count_event(Fold *, Step *, const Event *, const Delta *, Delta **carried);
void count_rest(Fold *);

/* strand.c */
void frame_doubt(Frame *, const Doubts *);
void strand_doubt(Strand *, int reason);
Frame *strand_open(Fold *, Strand *, RowKind, Row *, uint64_t identity, bool is_call);
Frame *span_of(Fold *, uint64_t process, uint64_t id);
void strand_close(Fold *, Frame *, bool is_finished);
void strand_park(Fold *, Frame *);
bool strand_resume(Fold *, Strand *, uint64_t identity);
void strand_rebase(Fold *, Strand *task, Strand *thread);
void strand_finish(Fold *, Strand *);

/* thread.c */
Thread *thread_new(Fold *, int64_t tid);
Thread *thread_of(Fold *, uint64_t space, int64_t tid);
void thread_rename(Thread *, const Value *);
void source_read_slowly(const Fold *, Source *, const Step *, const Event *, Delta *);

/* timeline.c */
void timeline_charge_thread(Fold *, Thread *, const Delta *);
void timeline_charge_cpu(Fold *, Cpu *, const Delta *);
void timeline_add_sample(Fold *, Thread *, const Node *, const Delta *weights);
void timeline_add_state(Fold *, uint64_t *lane, int state, int64_t begin, int64_t end);
void timeline_mark_frame(Fold *, const Frame *, uint64_t calls, uint64_t inexact);
void timeline_renumber(Fold *, const size_t *new_index); /* of each node, by its old index */
PyObject *timeline_result(const Fold *);
PyObject *coarsen(PyObject *module, PyObject *args);

/* user.c, kernel.c, sample.c */
void fold_user(Fold *, Step *, const Event *);
void finish_user(Fold *);
void fold_kernel(Fold *, Step *, const Event *);
void finish_kernel(Fold *);
void fold_sample(Fold *, Step *, const Event *);
void fold_stack(Fold *, Step *, const Event *);
void finish_stacks(Fold *);

/* sites.c */
Row *row_of_address(Fold *, int64_t pid, uint64_t address, RowKind);
const Path *path_of(Fold *, int64_t pid, int64_t time, const Value *ip, const Value *chain); /* `ip` may be NULL. */

/* tree.c */
Node *node_of(Fold *, Node *parent, Row *);
void tree_finish(Fold *);

/* tasks.c */
void task_switch(Fold *, Thread *, uint64_t id, int kind);
void task_spawn(Fold *, Thread *, uint64_t id);
void task_wait(Fold *, Thread *, const Step *, const Event *);

/* calls.c */
void fold_call(Fold *, Strand *, Step *, const Event *);

/* functions.c */
Row *row_of_function(Fold *, const Step *, const Event *);
PyObject *functions_result(const Fold *);

/* listener.c */
void listener_open(Fold *, Frame *);
void listener_close(Fold *, Frame *, bool is_finished);

/* late.c */
void late_read(Fold *, Cursor *);
Row *late_row(const Fold *, const Step *, const Event *);

/* window.c */
void window_open(Fold *);
void window_cut(Fold *, Frame *);

/* result.c */
PyObject *result_of(Fold *);

static inline void doubts_add(Doubts *to, const Doubts *from)
{
    if (unlikely(from->any)) {
        to->any |= from->any;
        for (int reason = 0; reason < REASONS; reason++)
            to->of[reason] |= from->of[reason];
    }
}

static inline void doubt(Doubts *doubts, int reason, uint64_t measures)
{
    doubts->of[reason] |= measures;
    doubts->any |= measures;
}

/* It neither opens nor closes a frame. */
static inline bool is_mere_event(const Step *step)
{
    return step->action == PLAIN || (step->action >= SWITCH && step->action <= DESCRIBE);
}

/* Time steps back only in a damaged trace. */
static inline uint64_t time_between(int64_t begin, int64_t end)
{
    return end > begin ? (uint64_t)end - (uint64_t)begin : 0;
}
