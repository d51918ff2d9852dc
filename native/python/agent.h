/* What the binding keeps for each interpreter, and for each thread.
 *
 * The binding runs none of pmutrace's own Python, and looks nothing up in a place that a program could have mocked.
 * It runs the program's code (a __str__, a provider) only while it holds no lock of the core's.
 */
#pragma once
#include "compat.h"

#include "quick.h"
#include "retraction.h"

#define RECENT_LABELS 128
#define CALL_MARKS 64

#define FOR_EACH_NAME(X) \
    X(__call__) X(__name__) X(_active) X(_asyncio) X(_current_tasks) X(_name) X(_signal) X(_thread) X(Logger) X(Task) \
    X(args) X(callHandlers) X(created) X(exc_info) X(exc_text) X(func) X(funcName) X(getMessage) X(get_coro) \
    X(get_name) X(levelno) X(lineno) X(logging) X(msecs) X(msg) X(name) X(thread) X(threadName) X(threading) \
    X(Future) X(Thread) X(__init__) X(__qualname__) X(_WorkItem) X(_target) X(_worker) X(_contextvars) X(delay) \
    X(f) X(future) X(gr_frame) X(greenlet) X(parent) X(run) X(seconds) X(set_exception) X(set_result) \
    X(ThreadResult) X(_WorkerGreenlet) X(_WorkerGreenlet__run_task) X(handle_error) X(set) X(thread_result)

/* It is never freed, and neither is what it refers to. So finalizers can trace until the interpreter's very end. */
struct agent {
    PyInterpreterState *interpreter; /* NULL once that has ended. */
    struct agent *next;
    uint64_t epoch; /* The core's, when the hooks were last arranged. */
    bool is_arranging, is_in_use;

    struct {
#define DECLARE_NAME(name) PyObject *name;
        FOR_EACH_NAME(DECLARE_NAME)
    } names;
    PyObject *modules; /* sys.modules */
    PyTypeObject *source_type, *span_type, *callback_type;
    PyObject *tracepoints, *spans, *declare_again, *decorate, *finished;
    PyObject *providers, *failed_providers, *active_threads;

    struct {
        PyObject *use_tool_id, *free_tool_id, *register_callback, *set_events, *events, *disable;
    } monitoring;

    struct {
        const struct calls *choice;
        struct source call, resume, leave, yield;
        uint32_t max_depth;
        uint64_t min_duration;
        bool is_hooked;
        int tool;
        Py_ssize_t label_index;
        PyObject *other_labels; /* Of C functions and of shared code, by address. */
        PyObject *profile;
    } calls;

    struct {
        struct source change;
        uint64_t searched; /* What sys.modules and the time were, when they were last searched for what to hook. */
        bool is_searching, has_hooks;
        PyObject *module, *current, *type, *get_name;
        PyCFunction get_running_loop, current_task;
        uint64_t version;
        bool is_hooked;
        int tool, watcher;
    } tasks;

    struct {
        PyObject *module_name, *module;
        PyTypeObject *type;
        PyObject *call_depths; /* Of suspended greenlets, by address. */
    } greenlets;

    struct {
        struct source spawn, begin, end;
        PyObject *pool_name, *future_name; /* Of the modules of concurrent.futures. */
        PyObject *pool_worker;             /* The function that a pool's threads run. */
        PyObject *gevent_name;             /* Of the module of gevent's thread pool. */
        bool has_contexts, has_gevent;
    } jobs;

    struct {
        struct source begin, end;
        bool is_wanted;
        /* The names of attributes. */
        PyObject *coroutine_awaits, *generator_awaits, *async_generator_awaits, *is_suspended, *is_running, *frame;
    } waits;

    struct {
        struct source begin, end;
        PyObject *callbacks, *callback;
    } collections;

    struct {
        PyObject *sources;     /* By the logger's name and the level. */
        PyObject *in_handlers; /* By a record's address, what is known of it while its handlers run. */
        PyObject *formatted;   /* By a weak reference to a record, the message that no handler has asked for yet. */
        PyObject *forget;      /* The callback of those references. */
    } logs;
};

struct python_thread {
    uint32_t call_depth;
    bool is_providing, is_muted;
    uint64_t last_span_id;

    struct agent *agent; /* That of the interpreter which it ran last. */
    const struct agent *task_agent;
    uint64_t task_version;
    PyObject *task, *announced, *stepping; /* Borrowed. */
    PyObject *driven, *driven_coroutine;   /* Borrowed. See coroutines.c. */
    PyObject *greenlet;                    /* NULL in the thread's main one. */
    bool traces_greenlets, has_had_job, has_submitted;
    PyObject *waiter;                      /* The coroutine of the announced task, while waits are recorded. */
    const PyObject *job, *ended_job;       /* Futures of a pool. */

    uint64_t label_generation;
    struct recent_label {
        const PyCodeObject *code;
        PyObject *label;
    } recent[RECENT_LABELS];

    /* For --min-duration: where the innermost open calls began. */
    uint64_t call_events;
    struct call_mark {
        struct mark mark;
        uint32_t depth; /* 0 if it is no call's. */
    } marks[CALL_MARKS];
};

static always_inline struct python_thread *python_thread(struct thread *thread)
{
    return (struct python_thread *)thread->binding_data;
}

/* The calling thread's interpreter's, or NULL if that has not imported the extension. */
struct agent *agent_current(void);

/* NULL with an exception. */
struct agent *agent_make(void);
void agent_publish(struct agent *agent);

/* Set up one of the agent's own sources. Returns -1 with an exception. */
int agent_source(struct source *source, enum source_kind kind, const char *name, const char *codes, const char *const *fields);

/* A module that has been imported, or NULL. A new reference. */
PyObject *agent_module(struct agent *agent, PyObject *name);

/* A function of a module written in C, whatever the module's attribute of that name has been replaced by. */
PyMethodDef *module_function(PyObject *module, const char *name);

/* The events that analysis knows. trace/vocabulary.py has the same names, and says what each means. */
#define SPAN_BEGIN "span:begin"
#define SPAN_END "span:end"
#define CALL_EVENT "python:call"
#define RESUME_EVENT "python:resume"
#define RETURN_EVENT "python:return"
#define YIELD_EVENT "python:yield"
#define TASK_SWITCH "python:task_switch"
#define SPAWN_EVENT "python:spawn"
#define JOB_BEGIN "python:job_begin"
#define JOB_END "python:job_end"
#define WAIT_BEGIN "python:wait_begin"
#define WAIT_END "python:wait_end"
#define GC_BEGIN "python:gc_begin"
#define GC_END "python:gc_end"
#define LOG_RECORD "lttng_python:event"
