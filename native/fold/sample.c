/* Give each stack its weight: a sample's period, the length of the wait that a switch begins, or 1 for other events. */
#include "sample.h"
#include "charge.h"
#include "map.h"
#include "memory.h"
#include "quad.h"
#include "readings.h"
#include "rows.h"
#include "sites.h"
#include "thread_table.h"
#include "timeline.h"
#include "tree.h"

static const Value NO_CHAIN;

/* A thread that has left its CPU. */
typedef struct {
    const Step *step;
    Row *row; /* if rows are grouped by a field */
    int64_t pid, time, since;
    uint64_t size;
    Value chain[];
} OffCpu;

/* A row that occurs twice in a stack gets the weights once. */
static Node *descend(Fold *fold, Node *node, Row *row, const Delta *weights)
{
    if (row->last_sample != fold->stack_serial) {
        row->last_sample = fold->stack_serial;
        row->counted |= weights->counted;
        marks_merge(&row->marks, &weights->marks);
        add_delta(fold, row->total, weights);
    }
    return node_of(fold, node, row);
}

static void charge_path(Fold *fold, Thread *thread, const Path *path, const Delta *weights)
{
    Node *node = fold->root;
    if (!path->used)
        return;
    fold->stack_serial++;
    for (size_t at = path->used; at--;)
        node = descend(fold, node, path->sites[at].row, weights);
    Row *row = path->sites[0].row;
    row->calls++;
    node->calls++;
    add_delta(fold, row->own, weights);
    add_delta(fold, node->own, weights);
    node->inexact |= weights->marks.any;
    if (fold->buckets && fold->wants_tree)
        timeline_add_sample(fold, thread, node, weights);
}

static void charge_row(Fold *fold, Thread *thread, Row *row, const Delta *weights)
{
    charge_path(fold, thread, &(Path){.sites = &(Site){.row = row}, .used = row != NULL}, weights);
}

/* A sample also gets what its group of counters has counted since the last sample of that event on that CPU. */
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

static inline int64_t id_at(const Event *event, int slot)
{
    return slot == NO_SLOT ? -1 : event->values[slot].i;
}

void fold_sample(Fold *fold, Step *step, const Event *event)
{
    int64_t pid = id_at(event, step->pid);
    Delta weights;
    weigh(fold, step, event, &weights);

    Thread *thread = thread_of(fold, pid, id_at(event, step->tid));
    thread->pid = pid;
    thread->is_in_scope = true;
    thread->events++;
    thread_name(thread, event, step->comm);
    thread_charge(fold, thread, &weights);

    const Value *chain = step->stack == NO_SLOT ? &NO_CHAIN : &event->values[step->stack];
    if (fold->grouping == BY_NAME)
        charge_path(fold, thread, path_of(fold, pid, fold->now, &event->values[step->address], chain), &weights);
    else
        charge_row(fold, thread, row_of_field(fold, step, event, SAMPLE_ROW), &weights);
}

static void weigh_as(const Fold *fold, const Step *step, int64_t begin, uint64_t amount, Delta *weights)
{
    memset(weights, 0, offsetof(Delta, of) + fold->width * sizeof(uint64_t));
    weights->begin = begin;
    weights->end = fold->now;
    weights->of[step->measure] = amount;
    weights->counted = BIT(step->measure);
}

/* If `is_seen` is false, the thread got a CPU again at an unknown time. */
static void charge_off_cpu(Fold *fold, int64_t tid, const OffCpu *wait, bool is_seen)
{
    Delta weights;
    Thread *thread = thread_of(fold, 0, tid);
    weigh_as(fold, wait->step, wait->since, is_seen ? time_between(wait->since, fold->now) : 0, &weights);
    if (wait->since < fold->lost_until)
        mark(&weights.marks, LOST, weights.counted);
    else if (!is_seen)
        mark(&weights.marks, UNSEEN, weights.counted);
    const Value chain = {.items = wait->chain, .size = wait->size};
    if (fold->grouping == BY_NAME)
        charge_path(fold, thread, path_of(fold, wait->pid, wait->time, NULL, &chain), &weights);
    else
        charge_row(fold, thread, wait->row, &weights);
}

static void end_off_cpu(Fold *fold, int64_t tid, bool is_seen)
{
    OffCpu *wait = map_get(&fold->off_cpu_by_tid, 0, tid);
    if (wait && !fold->window.is_before_begin)
        charge_off_cpu(fold, tid, wait, is_seen);
    map_remove(&fold->off_cpu_by_tid, 0, tid);
    release(fold, wait);
}

static void fold_switch(Fold *fold, const Step *step, const Event *event)
{
    const Value *chain = &event->values[step->stack];
    int64_t tid = id_at(event, step->tid);
    end_off_cpu(fold, id_at(event, step->other_tid), true);
    end_off_cpu(fold, tid, false);
    if (!tid || !chain->size || event->values[step->state].u & TASK_DEAD)
        return;
    OffCpu *wait = allocate(fold, sizeof(OffCpu) + chain->size * sizeof(Value));
    Row *row = fold->grouping == BY_FIELD ? row_of_field(fold, step, event, SAMPLE_ROW) : NULL;
    *wait = (OffCpu){step, row, id_at(event, step->pid), event->timestamp, fold->now, chain->size};
    memcpy(wait->chain, chain->items, chain->size * sizeof(Value));
    map_put(fold, &fold->off_cpu_by_tid, 0, tid, wait);
}

void fold_event_stack(Fold *fold, Step *step, const Event *event)
{
    if (step->weight == BY_OFF_CPU_TIME) {
        fold_switch(fold, step, event);
    } else if (fold->grouping == BY_NAME && !fold->window.is_before_begin) {
        Delta weights;
        weigh_as(fold, step, fold->now, 1, &weights);
        const Path *path = path_of(fold, id_at(event, step->pid), fold->now, NULL, &event->values[step->stack]);
        if (path->used)
            charge_path(fold, thread_of(fold, 0, id_at(event, step->tid)), path, &weights);
    }
}

void finish_off_cpu(Fold *fold)
{
    const Map *map = &fold->off_cpu_by_tid;
    fold->released = PyEval_SaveThread();
    for (size_t at = 0; at < map->size && !fold->window.is_before_begin; at++)
        if (map->entries[at].value)
            charge_off_cpu(fold, map->entries[at].b, map->entries[at].value, true);
    PyEval_RestoreThread(fold->released);
    fold->released = NULL;
}
