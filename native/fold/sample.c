/* Fold samples: each stands for its period, at the symbols of its stack. */
#include "charge.h"
#include "map.h"

/* perf marks where a call chain passes from one mode to another with the highest addresses. */
#define PERF_CONTEXT_MAX ((uint64_t)-4095)
enum { MAX_CACHED = 1 << 19 };

/* An address can hold one function after another. */
typedef struct {
    Row *row;
    long long since, until;
} Tenure;

Row *row_of_address(Fold *fold, int64_t pid, uint64_t address, RowKind kind)
{
    Tenure *known = map_get(&fold->rows_by_address, pid, address), found;
    long long now = fold->now;
    if (known && known->since <= now && now < known->until)
        return known->row;
    PyEval_RestoreThread(fold->released);
    fold->released = NULL;
    Py_XSETREF(fold->last_symbol,
               PyObject_CallFunction(fold->symbol, "LKL", (long long)pid, (unsigned long long)address, now));
    const char *name;
    Py_ssize_t size;
    if (!fold->last_symbol || !PyArg_ParseTuple(fold->last_symbol, "y#LL", &name, &size, &found.since, &found.until))
        longjmp(fold->escape, 1);
    fold->released = PyEval_SaveThread();
    found.row = row_of(fold, kind, TEXT_FORMAT, name, size);
    if (!known && fold->rows_by_address.used < MAX_CACHED)
        map_put(fold, &fold->rows_by_address, pid, address, known = allocate(fold, sizeof *known));
    if (known)
        *known = found;
    return found.row;
}

/* A symbol that a stack holds twice gets the weights once. */
static Node *descend(Fold *fold, Node *node, Row *row, const Delta *weights)
{
    if (row->last_sample != fold->events) {
        row->last_sample = fold->events;
        row->counted |= weights->counted;
        doubts_add(&row->doubts, &weights->doubts);
        add_delta(fold, row->total, weights);
    }
    return node_of(fold, node, row);
}

static Node *descend_callers(Fold *fold, const Step *step, const Event *event, int64_t pid,
                             const Delta *weights)
{
    Node *node = fold->root;
    if (step->stack == NO_SLOT)
        return node;
    const Value *stack = &event->values[step->stack];
    uint64_t callers = 0;
    while (callers < stack->size && stack->items[callers].u >= PERF_CONTEXT_MAX)
        callers++;
    callers += callers < stack->size && stack->items[callers].u == event->values[step->address].u;
    for (uint64_t at = stack->size; at-- > callers;)
        if (stack->items[at].u < PERF_CONTEXT_MAX)
            node = descend(fold, node, row_of_address(fold, pid, stack->items[at].u, SAMPLE_ROW), weights);
    return node;
}

/* A sample also stands for what its group has counted since the last one of its kind on its CPU. */
static void weigh(Fold *fold, const Step *step, const Event *event, Delta *weights)
{
    Source *source = map_get(&fold->sources_by_stream, event->stream_index, event->class_index);
    if (!source) {
        source = allocate(fold, sizeof(Source) + fold->width * sizeof(uint64_t));
        *source = (Source){.last = (uint64_t *)(source + 1), .known = fold->counters};
        map_put(fold, &fold->sources_by_stream, event->stream_index, event->class_index, source);
    }
    source_read(fold, source, step, event, weights);
    weights->begin = fold->now;
    weights->of[TIME] = 0;
    weights->of[step->measure] = event->values[step->period].u;
    weights->counted = (weights->counted & fold->counters) | BIT(step->measure);
}

void fold_sample(Fold *fold, Step *step, const Event *event)
{
    const Value *values = event->values;
    int64_t pid = step->pid == NO_SLOT ? -1 : values[step->pid].i;
    Delta weights;
    weigh(fold, step, event, &weights);

    Thread *thread = thread_of(fold, pid, step->tid == NO_SLOT ? -1 : values[step->tid].i);
    thread->pid = pid;
    thread->is_in_scope = true;
    thread->events++;
    thread_name(thread, event, step->comm);
    thread_charge(fold, thread, &weights);

    Node *node = fold->root;
    Row *row;
    if (fold->grouping == BY_NAME) {
        node = descend_callers(fold, step, event, pid, &weights);
        row = row_of_address(fold, pid, values[step->address].u, SAMPLE_ROW);
    } else if (!(row = row_of_field(fold, step, event, SAMPLE_ROW))) {
        return;
    }
    node = descend(fold, node, row, &weights);
    row->calls++;
    add_delta(fold, row->own, &weights);
    add_delta(fold, node->own, &weights);
    node->inexact |= weights.doubts.any;
    if (fold->buckets && fold->wants_tree)
        timeline_add_sample(fold, thread, node, &weights);
}
