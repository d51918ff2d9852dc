/* The state that the Python binding keeps for each interpreter (an "agent") and for each thread.
 *
 * The binding runs none of pmutrace's own Python code, and looks nothing up in a place that a program could have
 * mocked. It runs the program's code (a __str__ method, a context provider) only while it holds no lock of the core.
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
    X(ThreadResult) X(_WorkerGreenlet) X(_WorkerGreenlet__run_task) X(handle_error) X(set) X(thread_result) \
    X(span_yields)

/* An agent and the objects that it refers to are never freed, so finalizers can still write events while the
 * interpreter shuts down. */
struct agent {
    PyInterpreterState *interpreter; /* NULL after the interpreter has ended. */
    struct agent *next;
    uint64_t epoch; /* The core's epoch at the time when the hooks were last updated. */
    bool is_updating_hooks, is_in_use;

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
        PyObject *other_labels; /* The labels of C functions and of shared code objects, by address. */
        PyObject *profile;
    } calls;

    struct {
        struct source change;
        uint64_t searched; /* The search_key() of the last complete search of sys.modules. */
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
        PyObject *call_depths; /* The call depth of each suspended greenlet, by its address. */
    } greenlets;

    struct {
        struct source spawn, begin, end;
        PyObject *pool_name, *future_name; /* The names of two modules of concurrent.futures. */
        PyObject *pool_worker;             /* The function that a pool's threads run. */
        PyObject *gevent_name;             /* The name of the module with gevent's thread pool. */
        bool has_contexts, has_gevent;
    } jobs;

    struct {
        struct source begin, end;
        bool is_wanted;
        /* The names of attributes of coroutines and generators, such as "cr_await". */
        PyObject *coroutine_awaits, *generator_awaits, *async_generator_awaits, *is_suspended, *is_running, *frame;
    } waits;

    struct {
        struct source begin, end;
        PyObject *callbacks, *callback;
    } collections;

    struct {
        PyObject *sources;     /* The Source for each pair of a logger's name and a level. */
        PyObject *in_handlers; /* The state of each record whose handlers are running, by its address. */
        PyObject *formatted;   /* Messages that no handler has asked for yet, by a weak reference to the record. */
        PyObject *forget;      /* The callback of those weak references. */
    } logs;
};

struct python_thread {
    uint32_t call_depth;
    bool is_providing, is_muted;
    uint64_t last_span_id;

    struct agent *agent; /* The agent of the interpreter that this thread ran last. */
    const struct agent *task_agent;
    uint64_t task_version;
    /* The tasks and coroutines below are borrowed, except `coroutine`. */
    PyObject *task;         /* The result of the last look for asyncio's current task. */
    PyObject *written_task; /* The task of the last python:task_switch event. */
    PyObject *coroutine;    /* The coroutine of `written_task`, while waits are recorded. */
    PyObject *stepping;     /* On Python 3.11, the task whose step is running. */
    PyObject *greenlet;     /* NULL in the thread's main greenlet. */
    PyObject *framework_task, *framework_coroutine; /* A task of a loop other than asyncio: see coroutines.c. */
    bool traces_greenlets, has_had_job, has_submitted;
    const PyObject *job, *ended_job; /* The future of the pool item that runs, before and after its job has ended. */

    uint64_t label_generation;
    struct recent_label {
        const PyCodeObject *code;
        PyObject *label;
    } recent[RECENT_LABELS];

    /* For --min-duration: the places in the stream where the innermost open calls began. */
    uint64_t call_events;
    struct call_mark {
        struct mark mark;
        uint32_t depth; /* 0 if this mark is not in use. */
    } marks[CALL_MARKS];
};

static always_inline struct python_thread *python_thread(struct thread *thread)
{
    return (struct python_thread *)thread->binding_data;
}

/* Returns the agent of the calling thread's interpreter, or NULL if that has not imported the extension. */
struct agent *agent_current(void);

/* Returns NULL with an exception set on failure. Other threads find the new agent only after agent_publish. */
struct agent *agent_make(void);
void agent_publish(struct agent *agent);

/* Set up the source of one of pmutrace's own events. Returns -1 with an exception set on failure. */
int agent_source(struct source *source, enum source_kind kind, const char *name, const char *codes,
    const char *const *fields);

/* Returns a new reference to the module of that name, or NULL if the program has not imported it. */
PyObject *agent_module(struct agent *agent, PyObject *name);

/* Returns the definition of a function in a C module, or NULL. It works even if the program has replaced the module's
 * attribute of that name. */
PyMethodDef *module_function(PyObject *module, const char *name);

/* Returns the table of a C module's functions, or NULL. `module` may be NULL or any object. */
PyMethodDef *module_functions(PyObject *module);

/* The events that reports understand. trace/vocabulary.py has the same names, and says what each one means. */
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
