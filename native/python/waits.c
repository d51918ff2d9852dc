/* Find out what a suspended task waits for.
 *
 * A future does not say what it stands for. So we go by the names of the innermost functions that await it.
 */
#include "waits.h"

#include <fnmatch.h>

#include "emit.h"
#include "patches.h"
#include "tasks.h"

#define NAMES_READ 6 /* Functions further out are usually the program's own. */
#define MAX_SLEEP_SECONDS 1e9

/* The first pattern that matches decides. A pattern with a dot is matched against the qualified name, and any other
 * against the name's last part. */
static const struct {
    const char *pattern;
    enum wait_reason reason;
} patterns[] = {
    {"sleep", FOR_SLEEP}, {"checkpoint", FOR_LOOP}, {"cancel_shielded_checkpoint", FOR_LOOP},
    {"acquire*", FOR_LOCK}, {"*Queue.*", FOR_LOCK}, {"Memory*Stream.*", FOR_LOCK}, {"Memory*Channel.*", FOR_LOCK},
    {"Condition.*", FOR_LOCK}, {"Barrier.*", FOR_LOCK},
    {"_wait_for_data", FOR_IO}, {"wait_readable", FOR_IO}, {"wait_writable", FOR_IO}, {"sock_*", FOR_IO},
    {"recv*", FOR_IO}, {"receive*", FOR_IO}, {"read", FOR_IO}, {"read[_aceilu]*", FOR_IO}, {"send", FOR_IO},
    {"sendall", FOR_IO}, {"sendto", FOR_IO}, {"sendfile", FOR_IO}, {"write", FOR_IO}, {"drain", FOR_IO},
    {"accept", FOR_IO}, {"connect", FOR_IO}, {"_internal_connect", FOR_IO}, {"*create_connection*", FOR_IO},
    {"getaddrinfo", FOR_IO}, {"do_handshake", FOR_IO}, {"select", FOR_IO}, {"poll", FOR_IO},
    {"execute*", FOR_IO}, {"_do_execute", FOR_IO},
};

/* Web frameworks have tasks that only listen for a disconnect or pass a response on. The request does not wait for what
 * these tasks await. */
static const char disconnect_watcher[] = ".listen_for_disconnect", relay_scope[] = "BaseHTTPMiddleware.__call__.";
static const char *const relays[] = {".call_next", ".body_stream", ".send_no_error", ".wrap"};

static const char *const reason_names[] = {"other", "loop", "lock", "io", "sleep", "done"};

static const char *text_of(PyObject *name)
{
    const char *text = name && PyUnicode_Check(name) ? PyUnicode_AsUTF8(name) : NULL;

    PyErr_Clear();
    return text ?: "";
}

static bool matches(const char *pattern, const char *name)
{
    return (*pattern == '*' || *pattern == *name) && !fnmatch(pattern, name, 0);
}

static enum wait_reason reason_of(const char *name)
{
    const char *dot = strrchr(name, '.'), *last = dot ? dot + 1 : name;

    for (size_t i = 0; i < COUNT_OF(patterns); i++)
        if (matches(patterns[i].pattern, strchr(patterns[i].pattern, '.') ? name : last))
            return patterns[i].reason;
    return FOR_OTHER;
}

/* Get the length of a sleep from its frame. A busy loop notices a timer late, and the task counts as ready from the
 * time when the timer was due. */
static struct wait wait_of_sleep(struct agent *agent, PyObject *frame)
{
    if (!frame || !PyFrame_Check(frame))
        return (struct wait){.reason = FOR_SLEEP};
    PyObject *length = frame_variable((PyFrameObject *)frame, agent->names.delay)
        ?: frame_variable((PyFrameObject *)frame, agent->names.seconds);
    double seconds = MAX_SLEEP_SECONDS;

    if (length && (PyFloat_CheckExact(length) || PyLong_CheckExact(length)))
        seconds = PyFloat_AsDouble(length);
    Py_XDECREF(length);
    PyErr_Clear();
    if (seconds < 1e-9)
        return (struct wait){.reason = FOR_LOOP};
    return (struct wait){FOR_SLEEP, .timeout_ns = seconds < MAX_SLEEP_SECONDS ? seconds * 1e9 : 0};
}

/* gevent's locks, events and queues are compiled and have no frame. So a switch to the hub from an unknown function
 * counts as a wait for a lock. */
struct wait wait_of_frame(struct agent *agent, PyObject *frame, bool is_to_hub)
{
    if (!frame || !PyFrame_Check(frame))
        return (struct wait){.reason = HAS_ENDED};
    PyCodeObject *code = PyFrame_GetCode((PyFrameObject *)frame);
    enum wait_reason reason = reason_of(text_of(code_qualified_name(code)));
    Py_DECREF(code);
    if (reason == FOR_SLEEP)
        return wait_of_sleep(agent, frame);
    return (struct wait){.reason = reason == FOR_OTHER && is_to_hub ? FOR_LOCK : reason};
}

static int take_first(PyObject *object, void *found)
{
    return !PyType_Check(object) && (*(PyObject **)found = object);
}

static bool has_frame(PyObject *object)
{
    return PyCoro_CheckExact(object) || PyGen_CheckExact(object) || PyAsyncGen_CheckExact(object);
}

/* Returns what the suspended `object` awaits (borrowed), or NULL if that cannot be seen. */
static PyObject *awaited_by(struct agent *agent, PyObject *object)
{
    PyObject *inner = NULL;

    if (has_frame(object)) {
        PyObject *name = PyCoro_CheckExact(object) ? agent->waits.coroutine_awaits
            : PyGen_CheckExact(object)             ? agent->waits.generator_awaits
                                                   : agent->waits.async_generator_awaits;

        Py_XDECREF(inner = PyObject_GenericGetAttr(object, name));
        PyErr_Clear();
    } else if (is_await_wrapper(object)) {
        Py_TYPE(object)->tp_traverse(object, take_first, &inner);
    }
    return inner == Py_None ? NULL : inner;
}

static bool is_true(PyObject *coroutine, PyObject *name)
{
    PyObject *value = PyObject_GenericGetAttr(coroutine, name);

    Py_XDECREF(value);
    PyErr_Clear();
    return value == Py_True;
}

static bool is_framework_watcher(struct agent *agent, PyObject *coroutine, enum wait_reason reason)
{
    bool watches = false;

    for (PyObject *object = coroutine; object && !watches; object = awaited_by(agent, object)) {
        PyObject *name = has_frame(object) ? PyObject_GenericGetAttr(object, agent->names.__qualname__) : NULL;
        const char *text = text_of(name), *last = strrchr(text, '.') ?: "";

        watches = !strcmp(last, disconnect_watcher);
        if (reason == FOR_LOCK && !strncmp(text, relay_scope, strlen(relay_scope)))
            for (size_t i = 0; i < COUNT_OF(relays); i++)
                watches |= !strcmp(last, relays[i]);
        Py_XDECREF(name);
    }
    return watches;
}

/* Streams also wait for events internally. So an event counts as a lock only if no function further out gives a better
 * reason. */
static struct wait wait_of_coroutine(struct agent *agent, PyObject *coroutine)
{
    PyObject *chain[NAMES_READ], *last = coroutine;
    struct wait wait = {.reason = FOR_OTHER};
    bool is_event = false;
    size_t count = 0;

    if (PyCoro_CheckExact(coroutine) && !is_true(coroutine, agent->waits.is_suspended))
        return (struct wait){.reason = is_true(coroutine, agent->waits.is_running) ? FOR_OTHER : HAS_ENDED};
    for (PyObject *object = coroutine; object; object = awaited_by(agent, last = object))
        if (has_frame(object))
            chain[count++ % NAMES_READ] = object;
    for (size_t i = 1; i <= SMALLER(count, NAMES_READ) && wait.reason == FOR_OTHER; i++) {
        PyObject *object = chain[(count - i) % NAMES_READ];
        PyObject *name = PyObject_GenericGetAttr(object, agent->names.__qualname__);

        is_event |= !strcmp(text_of(name), "Event.wait");
        if ((wait.reason = reason_of(text_of(name))) == FOR_SLEEP) {
            PyObject *frame = PyObject_GenericGetAttr(object, agent->waits.frame);

            PyErr_Clear();
            wait = wait_of_sleep(agent, frame);
            Py_XDECREF(frame);
        }
        Py_XDECREF(name);
    }
    if (wait.reason == FOR_OTHER && is_event)
        wait.reason = FOR_LOCK;
    if ((wait.reason == FOR_LOCK || wait.reason == FOR_IO) && is_framework_watcher(agent, coroutine, wait.reason))
        wait.reason = FOR_OTHER;
    wait.awaited = has_frame(last) ? NULL : last;
    return wait;
}

void emit_wait(struct agent *agent, const void *task, struct wait wait)
{
    if (!load_relaxed(agent->waits.is_wanted))
        return;
    const char *reason = reason_names[wait.reason];
    struct value fields[] = {
        value_number(CODE_U64, (uintptr_t)task), value_number(CODE_S32, own_thread->tid),
        value_text(reason, strlen(reason)), value_number(CODE_U64, (uintptr_t)wait.awaited),
        value_number(CODE_U64, wait.timeout_ns)};
    PyObject *exception = exception_take();
    emit_from_hook(agent, own_thread, &(struct event){&agent->waits.begin, fields, .wanted = ALL_CHANNELS});
    exception_restore(exception);
}

/* Returns a new reference to the task's coroutine, or NULL. */
static PyObject *coroutine_of(struct agent *agent, struct thread *thread, PyObject *task)
{
    enum task_kind kind = task_kind(thread, task);

    if (kind == CONTEXT_TASK || kind == COROUTINE_TASK)
        return Py_NewRef(python_thread(thread)->framework_coroutine);
    if (!task || kind == GREENLET_TASK || !PyObject_TypeCheck(task, (PyTypeObject *)agent->tasks.type))
        return NULL;
    PyObject *coroutine = PyObject_CallMethodOneArg(agent->tasks.type, agent->names.get_coro, task);
    PyErr_Clear();
    return coroutine;
}

void waits_switch(struct agent *agent, struct thread *thread, PyObject *task)
{
    struct python_thread *own = python_thread(thread);
    PyObject *coroutine = own->coroutine;

    if (task == own->written_task)
        return;
    own->coroutine = load_relaxed(agent->waits.is_wanted) ? coroutine_of(agent, thread, task) : NULL;
    if (coroutine)
        emit_wait(agent, own->written_task, wait_of_coroutine(agent, coroutine));
    Py_XDECREF(coroutine);
}

static void emit_result(PyObject *future)
{
    struct agent *agent = load_relaxed(tracer.follows_tasks) ? agent_with_frames() : NULL;

    if (agent && load_relaxed(agent->waits.is_wanted)) {
        struct value fields[] = {value_number(CODE_U64, (uintptr_t)future), value_number(CODE_S32, own_thread->tid)};

        emit_from_hook(agent, own_thread, &(struct event){&agent->waits.end, fields, .wanted = ALL_CHANNELS});
    }
}

/* From Python 3.12 on, these methods also get their class as an argument, so each needs two wrappers. */
#define RESULT_HOOKS(name)                                                                                        \
    static PyCFunction original_##name;                                                                              \
    static PyObject *name(PyObject *future, PyObject *value)                                                      \
    {                                                                                                             \
        emit_result(future);                                                                                      \
        return original_##name(future, value);                                                                       \
    }                                                                                                             \
    static PyObject *name##_in_class(                                                                             \
        PyObject *future, PyTypeObject *class, PyObject *const *args, Py_ssize_t count, PyObject *names)          \
    {                                                                                                             \
        emit_result(future);                                                                                      \
        return ((__typeof__(&name##_in_class))(void (*)(void))original_##name)(future, class, args, count, names);   \
    }
RESULT_HOOKS(set_result)
RESULT_HOOKS(set_exception)

void waits_hook_futures(struct agent *agent, PyObject *asyncio)
{
    PyObject *type = dict_get(PyModule_GetDict(asyncio), agent->names.Future);
    PyMethodDef *methods = type && PyType_Check(type) ? ((PyTypeObject *)type)->tp_methods : NULL;
    int with_class = METH_METHOD | METH_FASTCALL | METH_KEYWORDS;

    patch_method(methods, "set_result", METH_O, &original_set_result, set_result);
    patch_method(methods, "set_result", with_class, &original_set_result, AS_METHOD(set_result_in_class));
    patch_method(methods, "set_exception", METH_O, &original_set_exception, set_exception);
    patch_method(methods, "set_exception", with_class, &original_set_exception, AS_METHOD(set_exception_in_class));
    Py_XDECREF(type);
}

int waits_init(struct agent *agent)
{
    static const char *const fields[] = {"task_id", "tid", "wait", "awaited_id", "timeout"};

#define INTERN(member, name) (agent->waits.member = PyUnicode_InternFromString(name))
    if (!(INTERN(coroutine_awaits, "cr_await") && INTERN(generator_awaits, "gi_yieldfrom")
            && INTERN(async_generator_awaits, "ag_await") && INTERN(is_suspended, "cr_suspended")
            && INTERN(is_running, "cr_running") && INTERN(frame, "cr_frame")))
        return -1;
    if (agent_source(&agent->waits.begin, SOURCE_WAIT, WAIT_BEGIN, "QisQQ", fields)
        || agent_source(&agent->waits.end, SOURCE_WAIT, WAIT_END, "Qi", (const char *[]){"awaited_id", "tid"}))
        return -1;
    return 0;
}
