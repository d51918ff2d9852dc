/* Run a fold over a cursor, by the plan that Python made. */
#include "ahead.h"
#include "call_stack.h"
#include "distribution.h"
#include "kernel.h"
#include "late_fields.h"
#include "map.h"
#include "memory.h"
#include "module_slots.h"
#include "quad.h"
#include "result.h"
#include "rows.h"
#include "sample.h"
#include "slices.h"
#include "timeline.h"
#include "tree.h"
#include "user.h"
#include "waits.h"
#include "window.h"

/* Between batches, the fold checks for signals and reports its progress. It starts the decoding thread only if the
 * trace is longer than the first batch. */
enum { FIRST_BATCH = 1 << 13, EVENTS_PER_BATCH = 1 << 18, MAX_BUCKETS = 1 << 20 };

static void require(Fold *fold, bool holds)
{
    if (holds)
        return;
    if (!PyErr_Occurred())
        PyErr_SetString(PyExc_ValueError, "the plan does not fit the fold");
    longjmp(fold->escape, 1);
}

static void parse_step(Fold *fold, Step *step, PyObject *tuple)
{
    PyObject *counters;
    Py_ssize_t size;
    int action, returns, weight;
#define CODE(slot) "i"
#define PLACE(slot) , &step->slot
    require(fold, PyArg_ParseTuple(tuple, "iy#O!iiii" SLOTS(CODE), &action, &step->label, &size, &PyTuple_Type,
                                   &counters, &step->format, &step->measure, &returns, &weight SLOTS(PLACE)));
    require(fold, PyTuple_GET_SIZE(counters) == fold->measures - FIRST_COUNTER);
    require(fold, step->measure >= 0 && step->measure < fold->measures);
    step->action = action;
    step->returns = returns;
    step->weight = weight;
    if (action == SAMPLE || weight)
        fold->sampled |= BIT(step->measure);
    step->label_size = size;
    step->label_hash = hash_text(step->label, size);
    step->counters = allocate(fold, fold->width * sizeof(int));
    step->has_all_counters = true;
    for (int m = FIRST_COUNTER; m < fold->measures; m++) {
        require(fold, PyArg_Parse(PyTuple_GET_ITEM(counters, m - FIRST_COUNTER), "i", &step->counters[m]));
        step->has_all_counters &= step->counters[m] != NO_SLOT;
    }
}

static void set_up(Fold *fold, PyObject *steps, PyObject *windows)
{
    require(fold, fold->measures >= FIRST_COUNTER && fold->measures <= MAX_MEASURES);
    require(fold, fold->buckets == 0 || (fold->buckets >= 4 && fold->buckets <= MAX_BUCKETS));
    fold->counters = (UINT64_MAX >> (MAX_MEASURES - fold->measures)) & ~(BIT(FIRST_COUNTER) - 1);
    fold->width = TIME + (fold->measures - TIME + QUAD - 1) / QUAD * QUAD;
    fold->measure_mask = allocate(fold, fold->width * sizeof(uint64_t));
    memset(fold->measure_mask, 0xff, fold->measures * sizeof(uint64_t));
    fold->step_count = PyTuple_GET_SIZE(steps);
    fold->steps = allocate(fold, fold->step_count * sizeof(Step));
    for (size_t i = 0; i < fold->step_count; i++)
        parse_step(fold, &fold->steps[i], PyTuple_GET_ITEM(steps, i));
    fold->loss_count = PyTuple_GET_SIZE(windows);
    fold->losses = allocate(fold, fold->loss_count * sizeof *fold->losses);
    for (size_t i = 0; i < fold->loss_count; i++) {
        long long begin, end;
        require(fold, PyArg_ParseTuple(PyTuple_GET_ITEM(windows, i), "LL", &begin, &end));
        fold->losses[i][0] = begin;
        fold->losses[i][1] = end;
    }
    fold->root = allocate(fold, sizeof(Node) + fold->width * sizeof(uint64_t));
    fold->nodes_end = &fold->root->next;
    fold->rows_end = &fold->rows;
    fold->lost_until = INT64_MIN;
}

/* Samples go to the listener, and are not folded. */
static void fold_for_listener(Fold *fold, Step *step, const Event *event)
{
    fold->listener->before(fold->listener, event, fold->window.is_before_begin);
    if (step->action != SAMPLE)
        (fold->is_per_cpu ? fold_kernel : fold_user)(fold, step, event);
    fold->listener->after(fold->listener);
}

static inline void fold_event(Fold *fold, const Event *event)
{
    size_t index = event->class_index - fold->first_class;
    if (index >= fold->step_count)
        return;
    if (!fold->events++)
        fold->first = fold->now = Py_MAX(event->timestamp, fold->window.begin);
    Step *step = &fold->steps[index];
    if (unlikely(fold->window.is_before_begin)) {
        if (event->timestamp >= fold->window.begin)
            window_open(fold);
        fold->window.events += fold->window.is_before_begin;
        if (fold->window.is_before_begin && (step->action == SAMPLE || step->action == PLAIN))
            return;
    }
    fold->now = Py_MAX(fold->now, event->timestamp);
    for (; fold->next_loss < fold->loss_count && fold->losses[fold->next_loss][0] < fold->now;
         fold->next_loss++)
        fold->lost_until = Py_MAX(fold->lost_until, fold->losses[fold->next_loss][1]);
    fold->step = step;
    fold->event = event;
    if (unlikely(fold->listener))
        fold_for_listener(fold, step, event);
    else if (step->action == SAMPLE)
        fold_sample(fold, step, event);
    else if (fold->is_per_cpu)
        fold_kernel(fold, step, event);
    else
        fold_user(fold, step, event);
    if (unlikely(step->weight))
        fold_event_stack(fold, step, event);
}

/* Fold about so many events. False at the end. */
static bool fold_batch(Fold *fold, Cursor *cursor, uint64_t events)
{
    for (uint64_t until = fold->events + events; fold->events < until;) {
        const char *at, *end;
        const Event *event;
        if (fold->ahead && ahead_take(fold, &at, &end)) {
            for (; at < end; at += ((const Copy *)at)->size) {
                __builtin_prefetch(at + 1024);
                __builtin_prefetch(at + 1088);
                __builtin_prefetch(at + 1152);
                fold_event(fold, &((const Copy *)at)->event);
            }
        } else if (!fold->ahead && (event = cursor->next(cursor))) {
            fold_event(fold, event);
        } else {
            return false;
        }
    }
    return true;
}

static PyObject *run(Fold *fold, Cursor *cursor, PyObject *progress)
{
    for (bool has_more = true, is_first = true; has_more; is_first = false) {
        fold->released = PyEval_SaveThread();
        has_more = fold_batch(fold, cursor, is_first ? FIRST_BATCH : EVENTS_PER_BATCH);
        /* The decoding thread copies only the fields that the fold reads, and a listener needs them all. */
        if (has_more && is_first && !fold->listener)
            ahead_start(fold, cursor);
        PyEval_RestoreThread(fold->released);
        fold->released = NULL;
        require(fold, PyErr_CheckSignals() == 0);
        PyObject *answer = PyObject_CallFunction(progress, "K", (unsigned long long)fold->events);
        require(fold, answer);
        Py_DECREF(answer);
    }
    fold->step = NULL;
    finish_off_cpu(fold);
    if (fold->is_per_cpu)
        finish_kernel(fold);
    else
        finish_user(fold);
    for (Thread *thread = fold->threads; thread; thread = thread->next)
        stack_close_all(fold, &thread->stack);
    count_rest(fold);
    tree_finish(fold);
    return result_of(fold);
}

static PyObject *attempt(Fold *fold, Cursor *cursor, Cursor *late, PyObject *steps, PyObject *windows,
                         PyObject *slices, PyObject *changes, PyObject *progress)
{
    if (setjmp(fold->escape)) {
        if (fold->released)
            PyEval_RestoreThread(fold->released);
        return PyErr_Occurred() ? NULL : PyErr_NoMemory();
    }
    set_up(fold, steps, windows);
    if (slices != Py_None)
        require(fold, PyTuple_Check(slices) && slices_start(fold, slices));
    if (changes != Py_None)
        require(fold, PyTuple_Check(changes) && !fold->is_per_cpu && waits_start(fold, changes));
    if (late)
        late_fields_read(fold, late);
    return run(fold, cursor, progress);
}

static PyObject *fold_cursor(PyObject *Py_UNUSED(module), PyObject *args, PyObject *keywords)
{
    static char *names[] = {"cursor", "steps", "first_class", "measures", "grouping", "is_per_cpu",
                            "has_switches", "follows_tasks", "is_foreign", "windows", "tree", "buckets",
                            "symbol", "progress", "slices", "late", "begin", "changes", "listener", NULL};
    Fold fold = {0};
    PyObject *object, *steps, *windows, *progress, *slices = Py_None, *late_object = Py_None, *changes = Py_None;
    PyObject *listener = NULL;
    long long begin = INT64_MIN;
    Py_ssize_t first_class;
    int grouping;
    if (!PyArg_ParseTupleAndKeywords(args, keywords, "OO!niippppO!piOO|OOLOO", names, &object, &PyTuple_Type, &steps,
                                     &first_class, &fold.measures, &grouping, &fold.is_per_cpu,
                                     &fold.has_switches, &fold.follows_tasks, &fold.is_foreign, &PyTuple_Type,
                                     &windows, &fold.wants_tree, &fold.buckets, &fold.symbol, &progress, &slices,
                                     &late_object, &begin, &changes, &listener))
        return NULL;
    if (listener && !(fold.listener = PyCapsule_GetPointer(listener, LISTENER_CAPSULE)))
        return NULL;
    if (listener)
        fold.listener->escape = &fold.escape;
    Cursor *cursor = cursor_of(object), *late = late_object == Py_None ? NULL : cursor_of(late_object);
    if (PyErr_Occurred() || !cursor_claim(cursor))
        return NULL;
    if (late && !cursor_claim(late)) {
        cursor_release(cursor);
        return NULL;
    }
    fold.window.begin = begin;
    fold.window.is_before_begin = begin != INT64_MIN;
    fold.first_class = first_class;
    fold.grouping = grouping;
    PyObject *result = attempt(&fold, cursor, late, steps, windows, slices, changes, progress);
    ahead_stop(&fold);
    if (fold.slices)
        slices_free(&fold);
    if (late)
        cursor_release(late);
    cursor_release(cursor);
    Py_XDECREF(fold.last_symbol);
    release_all(&fold);
    return result;
}

static PyMethodDef methods[] = {
    {"fold", (PyCFunction)(void (*)(void))fold_cursor, METH_VARARGS | METH_KEYWORDS, NULL},
    {"coarsen", coarsen, METH_VARARGS, NULL},
    {"percentiles", percentiles, METH_VARARGS, NULL},
    {0},
};

static PyModuleDef_Slot slots[] = {ISOLATED_MODULE_SLOTS};

static PyModuleDef definition = {
    PyModuleDef_HEAD_INIT,
    .m_name = "pmutrace._native.fold",
    .m_methods = methods,
    .m_slots = slots,
};

PyMODINIT_FUNC PyInit_fold(void)
{
    return PyModuleDef_Init(&definition);
}
