/* The state of one *fold*: a pass over one CTF trace that turns cumulative counters into sums.
 *
 * For each event, module.c looks up its step (step.h) and calls user.c, kernel.c or sample.c. Those subtract the last
 * reading from the new one (readings.h), and add that delta to the thread and the frame that ran (charge.h). Then they
 * open or close a frame, if the event means that (call_stack.h). At the end, result.c gives the sums to Python.
 */
#pragma once
#include "threads.h"

typedef enum { BY_NAME, BY_FIELD, BY_CPU } Grouping; /* as in analysis/plan.py */
enum { TOO_DEEP = 1, TOO_WIDE = 2 };                 /* the bits of `tree_cuts` */
enum { RATE_TABLE, STATE_TABLE, STACK_TABLE, TIMELINE_TABLES };
enum { CALL_GAP_BINS = 1024, CALL_GAP_STEP = 4 /* ns */ };

typedef struct {
    uint64_t a, b;
    void *value; /* NULL in an empty slot */
} Entry;

/* See map.h. */
typedef struct {
    Entry *entries;
    size_t size, used;
} Map;

/* One of the tables of timeline.c. */
typedef struct {
    char *bytes;
    uint32_t *slots;
    size_t used, size, slot_count;
    int shift; /* A bucket is 2**shift ns wide. */
} Intervals;

/* The header of each allocation of memory.c. */
typedef struct Block {
    struct Block *next, *previous;
    size_t size, padding;
} Block;

typedef struct {
    /* What Python asked for. */
    int measures;
    int width;              /* the length of an array by measure; see quad.h */
    int buckets;            /* the most intervals in each table of the timeline, or 0 for no timeline */
    uint64_t counters;      /* a mask of the measures that are not times */
    uint64_t sampled;       /* a mask of those that only samples and stacks add to */
    uint64_t *measure_mask; /* by measure: all ones, and 0 past the last measure */
    Grouping grouping;
    int is_per_cpu, has_switches, follows_tasks, is_foreign, wants_tree;
    Step *steps;
    size_t first_class, step_count;
    int64_t (*losses)[2]; /* from when to when events were lost, in the order of their beginning */
    size_t loss_count;
    PyObject *symbol, *last_symbol; /* the function that names an address, and its last answer */
    Listener *listener;             /* or NULL */
    struct Slices *slices;          /* NULL if none are wanted */
    struct Waits *waits;            /* NULL if they are not known */
    struct {
        int64_t begin;
        bool is_before_begin;         /* No event has reached `begin` yet. */
        uint64_t events, last_serial; /* how many events and frames came before it */
    } window;

    /* A failure jumps to `escape`. All memory is then freed through `blocks`. */
    jmp_buf escape;
    PyThreadState *released; /* set while the fold runs without the GIL */
    struct Ahead *ahead;
    Block blocks;
    size_t bytes;

    /* The event that is being folded. `step` is NULL after the last one. */
    const Step *step;
    const Event *event;
    int64_t first, now;
    int64_t lost_until; /* the latest end of the losses that began before `now` */
    size_t next_loss;

    /* Threads, tasks and frames. */
    Map threads_by_id, cpus_by_stream, tasks_by_id, spans_by_id;
    Thread *threads, *last_thread;
    Cpu *cpus;
    Frame *free_frames, *all_frames;
    Frames new_spans; /* the newest open spans, which are not yet in `spans_by_id` */
    uint64_t serial;

    /* For causes.c. */
    Map origins_by_id;
    Thread *helpers; /* a list that includes every thread which works for a cause */
    uint64_t stamp;

    /* For samples and stacks. */
    Map rows_by_address, sources_by_stream, off_cpu_by_tid;
    Path path;
    uint64_t stack_serial;

    /* The sums. */
    Map rows_by_key, nodes_by_row;
    Map late_rows; /* by a span's id; see late_fields.h */
    Row *rows, **rows_end, *other_rows[ROW_KINDS];
    size_t row_count, rows_of_kind[ROW_KINDS];
    Delta *rest; /* See count_event. */
    Node *root, **nodes_end, *other_node;
    size_t node_count;
    size_t nodes_kept; /* how many were left when the tree was last pruned */
    int tree_cuts;
    uint64_t events;
    uint64_t unmatched;  /* ends of spans whose beginning is not in the trace */
    uint64_t threadless; /* events that do not say their thread */
    Intervals intervals[TIMELINE_TABLES];
    uint64_t lane_count;
    /* Histograms of the time from any event to an event that opens a Python frame, and to one that closes it. */
    uint64_t call_gaps[2][CALL_GAP_BINS];
} Fold;
