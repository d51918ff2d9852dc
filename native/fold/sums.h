/* Where the fold keeps its sums: the rows of a report, and the nodes of the call tree. */
#pragma once
#include "measures.h"

typedef enum { SPAN_ROW, FUNCTION_ROW, SYSCALL_ROW, SAMPLE_ROW, EVENT_ROW, ROW_KINDS } RowKind;

/* What a row's key holds. With a format of 0 or more it is a number, and the format tells Python how to print it.
 * analysis/plan.py has the same numbers. */
enum {
    TEXT_FORMAT = -1,
    OTHER_FORMAT = -2, /* No key. The row sums all names that came after the limit on rows. */
    REST_FORMAT = -3,  /* No key. The row has the counts after the last event with the field of --by. */
    LINE_FORMAT = -4,  /* The key is a function's name, and the format is LINE_FORMAT minus its first line. */
};

/* The kinds of wait that a report shows, and then the time in which the state of some thread was in doubt. */
enum { SHOWN_WAITS = 7, WAIT_KINDS };

typedef struct {
    uint64_t value, count;
} Bin;

/* How often each value occurred. See distribution.h. */
typedef struct {
    uint64_t *counts; /* of `length` buckets, from the bucket `lowest` on */
    uint32_t lowest, length;
    Bin *bins; /* a hash table of exact values, which is used until there are too many */
    uint32_t size, used;
    bool is_rounded;
} Distribution;

typedef struct Row {
    struct Row *next; /* in the order of creation */
    struct Row *next_with_hash;
    RowKind kind;
    int format;
    char *key;
    size_t key_size, index;

    /* Only for the calls of Python functions. */
    char *file;
    bool has_other_file; /* A function in another file has the same name and first line. */
    size_t file_size;
    size_t text;                 /* 1 plus the number of its name among the texts of slices.c, or 0 */
    uint64_t call_events;        /* how many events of calls are in its total */
    uint64_t own_call_events[2]; /* how many are in its self count: those that open a frame, and those that close one */

    uint64_t calls;
    uint64_t counted;     /* the measures that were read */
    uint64_t open;        /* how many of its frames are on a stack now */
    uint64_t last_sample; /* the fold's `stack_serial` when a stack last added to its total */
    Marks marks;
    uint64_t *total;

    /* For causes.c. */
    uint64_t *extra; /* what ran on its behalf in other tasks and threads */
    uint64_t causes; /* how many of its frames have a cause */
    uint64_t stamp;
    Marks caused_marks;
    unsigned caused_reasons; /* a bit for STILL_RUNNING, and one for UNLINKED */

    uint64_t waits[WAIT_KINDS];
    Distribution *per_call;       /* by measure */
    Distribution never_suspended; /* Most calls have the same TIME as ELAPSED. They are here, and not in both. */
    uint64_t own[];               /* the self counts */
} Row;

typedef struct Node {
    struct Node *next; /* in the order of creation, so parents come first */
    struct Node *parent;
    struct Node *last_child; /* the one that was looked up last */
    Row *row;
    size_t index, depth;
    uint64_t calls;
    uint64_t inexact; /* a mask of measures */
    uint64_t own[];
} Node;

/* One frame of a sampled stack. */
typedef struct {
    Row *row;
    int traits; /* See sites.c. */
} Site;

/* A sampled stack, innermost frame first. */
typedef struct {
    Site *sites;
    size_t size, used;
    int traits; /* those of all its sites together */
} Path;
