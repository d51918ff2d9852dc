/* Follow calls through sys.monitoring or, on Python 3.11, through the profile hook. */
#include "calls.h"

#include <pthread.h>

#include "emit.h"
#include "labels.h"
#include "monitoring.h"
#include "tasks.h"

/* `label` is NULL for the events that have none. */
static never_inline void write_slowly(struct agent *agent, struct source *source, struct thread *thread, PyObject *label)
{
    struct value fields[] = {{.code = CODE_NONE}, value_number(CODE_S32, 0)};

    if (!is_enabled(agent, source))
        return;
    if (label)
        fields[0] = value_text(PyBytes_AS_STRING(label), PyBytes_GET_SIZE(label));
    fields[1].integer = thread->tid;
    emit(agent, thread, &(struct event){source, label ? fields : fields + 1, .wanted = ALL_CHANNELS});
}

static always_inline void write_call(struct agent *agent, struct source *source, struct thread *thread, PyObject *label)
{
    size_t label_size = label ? PyBytes_GET_SIZE(label) + 1 : 0;
    struct quick_event event;
    char *cursor = quick_begin(&event, source, thread, (uintptr_t)task_current(agent, thread), label_size + 4);

    if (unlikely(!cursor)) {
        write_slowly(agent, source, thread, label);
        return;
    }
    if (label)
        cursor = put_short(cursor, PyBytes_AS_STRING(label), label_size);
    quick_commit(&event, put(cursor, &thread->tid, 4));
}

static always_inline void frame_opens(struct agent *agent, struct source *source, struct thread *thread, PyObject *label)
{
    if (label != Py_None && ++python_thread(thread)->call_depth <= agent->calls.max_depth)
        write_call(agent, source, thread, label);
}

/* At depth 0, the frame was there before the hook or the fork. */
static always_inline void frame_closes(struct agent *agent, struct source *source, struct thread *thread, PyObject *label)
{
    uint32_t *depth = &python_thread(thread)->call_depth;

    if (label != Py_None && *depth && (*depth)-- <= agent->calls.max_depth)
        write_call(agent, source, thread, NULL);
}

/* A generator can be thrown into before it has ever run. */
static inline struct source *opening_at(struct agent *agent, const PyCodeObject *code, long offset)
{
    return code_has_started(code, offset) ? &agent->calls.resume : &agent->calls.call;
}

static void report_no_hook(const char *cause)
{
    tracer_note("a program's calls were not recorded: %s", cause);
}

#if HAS_MONITORING

/* Only some events can be disabled where they happen. The callbacks get the code, an offset, and perhaps more. */
#define CALLBACK(name, action, source, label_of, can_disable)                                                 \
    static PyObject *name(PyObject *self, PyObject *const *args, size_t flags, PyObject *Py_UNUSED(keywords)) \
    {                                                                                                         \
        struct agent *agent = ((Callback *)self)->agent;                                                      \
        struct thread *thread = tracer_thread();                                                              \
        Py_ssize_t count = PyVectorcall_NARGS(flags);                                                         \
                                                                                                              \
        if (!thread || count < 2 || !PyCode_Check(args[0]))                                                   \
            Py_RETURN_NONE;                                                                                   \
        PyObject *label = label_of;                                                                           \
        action(agent, source, thread, label);                                                                 \
        return Py_NewRef(can_disable && label == Py_None ? agent->monitoring.disable : Py_None);              \
    }
#define OF_CODE label_of_code(agent, thread, (PyCodeObject *)args[0])
#define OF_CALLEE count > 2 && OF_CODE != Py_None ? label_of_c_function(agent, thread, args[2]) : Py_None

CALLBACK(on_start, frame_opens, &agent->calls.call, OF_CODE, true)
CALLBACK(on_resume, frame_opens, &agent->calls.resume, OF_CODE, true)
CALLBACK(on_throw, frame_opens, opening_at(agent, (PyCodeObject *)args[0], PyLong_AsLong(args[1])), OF_CODE, false)
CALLBACK(on_return, frame_closes, &agent->calls.leave, OF_CODE, true)
CALLBACK(on_yield, frame_closes, &agent->calls.yield, OF_CODE, true)
CALLBACK(on_unwind, frame_closes, &agent->calls.leave, OF_CODE, false)
CALLBACK(on_c_call, frame_opens, &agent->calls.call, OF_CALLEE, false)
CALLBACK(on_c_return, frame_closes, &agent->calls.leave, OF_CALLEE, false)

#define C_EVENTS 3

static bool hook(struct agent *agent)
{
    static const struct monitored_event events[] = {
        {"PY_START", on_start}, {"PY_RESUME", on_resume}, {"PY_THROW", on_throw},
        {"PY_RETURN", on_return}, {"PY_YIELD", on_yield}, {"PY_UNWIND", on_unwind},
        {"CALL", on_c_call}, {"C_RETURN", on_c_return}, {"C_RAISE", on_c_return},
    };

    agent->calls.tool = monitoring_hook(agent, events, COUNT_OF(events) - (agent->calls.choice->c_functions ? 0 : C_EVENTS));
    if (agent->calls.tool < 0)
        report_no_hook(NO_FREE_TOOL);
    return agent->calls.tool >= 0;
}

static void unhook(struct agent *agent)
{
    monitoring_unhook(agent, agent->calls.tool);
}

void calls_notice_profiler(void)
{
}

#else

static int on_profile(PyObject *self, PyFrameObject *frame, int event, PyObject *argument)
{
    struct agent *agent = ((Callback *)self)->agent;

    if (event >= PyTrace_C_CALL && !agent->calls.choice->c_functions)
        return 0;
    struct thread *thread = tracer_thread();
    if (!thread)
        return 0;
    PyCodeObject *code = PyFrame_GetCode(frame);
    PyObject *label = label_of_code(agent, thread, code);
    bool can_suspend = code_can_suspend(code);

    if (event == PyTrace_CALL) {
        frame_opens(agent, can_suspend ? opening_at(agent, code, PyFrame_GetLasti(frame)) : &agent->calls.call, thread, label);
    } else if (event == PyTrace_RETURN) {
        bool yields = can_suspend && argument && code_yields_at(code, PyFrame_GetLasti(frame));
        frame_closes(agent, yields ? &agent->calls.yield : &agent->calls.leave, thread, label);
    } else if (label != Py_None && event == PyTrace_C_CALL) {
        frame_opens(agent, &agent->calls.call, thread, label_of_c_function(agent, thread, argument));
    } else if (label != Py_None && event > PyTrace_C_CALL) {
        frame_closes(agent, &agent->calls.leave, thread, label_of_c_function(agent, thread, argument));
    }
    Py_DECREF(code);
    return 0;
}

/* sys.getprofile() gives this. A program that sets it again, as a profile function, gets the hook back. */
static PyObject *restore_hook(PyObject *self, PyObject *const *args, size_t count, PyObject *Py_UNUSED(keywords))
{
    profile_function_set(PyThreadState_Get(), on_profile, self);
    if (PyVectorcall_NARGS(count) == 3 && PyFrame_Check(args[0]) && PyUnicode_Check(args[1])
        && !PyUnicode_CompareWithASCIIString(args[1], "call"))
        on_profile(self, (PyFrameObject *)args[0], PyTrace_CALL, NULL);
    Py_RETURN_NONE;
}

static PyCFunction plain_start_thread;

/* The new thread has its state already, at the head of the list, and cannot run before this one lets go of the GIL. */
static PyObject *start_hooked_thread(PyObject *module, PyObject *args)
{
    PyObject *ident = plain_start_thread(module, args);
    struct agent *agent = ident ? agent_current() : NULL;

    if (agent && agent->calls.is_hooked) {
        PyThreadState *state = PyInterpreterState_ThreadHead(agent->interpreter);

        if (state != PyThreadState_Get() && !profile_function_of(state))
            profile_function_set(state, on_profile, agent->calls.profile);
    }
    return ident;
}

/* threading.setprofile would take an import, which could displace a module of the program's with that name. */
static void wrap_thread_start(struct agent *agent)
{
    PyObject *module = plain_start_thread ? NULL : agent_module(agent, agent->names._thread);
    PyMethodDef *start = module ? module_function(module, "start_new_thread") : NULL;

    if (start && start->ml_flags == METH_VARARGS) {
        plain_start_thread = start->ml_meth;
        start->ml_meth = start_hooked_thread;
    }
    Py_XDECREF(module);
}

static bool hook(struct agent *agent)
{
    if (!agent->calls.profile && !(agent->calls.profile = callback_new(agent, restore_hook, NULL))) {
        PyErr_Clear();
        report_no_hook("there was no memory");
        return false;
    }
    wrap_thread_start(agent);
    for (PyThreadState *state = PyInterpreterState_ThreadHead(agent->interpreter); state; state = PyThreadState_Next(state)) {
        if (profile_function_of(state))
            report_no_hook("it has a profiler already, and Python 3.11 has room for one");
        else
            profile_function_set(state, on_profile, agent->calls.profile);
    }
    return true;
}

static void unhook(struct agent *agent)
{
    for (PyThreadState *state = PyInterpreterState_ThreadHead(agent->interpreter); state; state = PyThreadState_Next(state))
        if (profile_function_of(state) == on_profile)
            profile_function_set(state, NULL, NULL);
}

void calls_notice_profiler(void)
{
    if (profile_function_of(PyThreadState_Get()) == on_profile)
        tracer_note("a program set a profiler of its own, which on Python 3.11 ends the recording of calls");
}

#endif

void calls_arrange(struct agent *agent, const struct calls *choice)
{
    if (!choice && agent->calls.is_hooked) {
        unhook(agent);
        agent->calls.is_hooked = false;
    } else if (choice && !agent->calls.is_hooked) {
        agent->calls.choice = choice;
        agent->calls.max_depth = choice->max_depth ? SMALLER(choice->max_depth, UINT32_MAX) : UINT32_MAX;
        if (labels_prepare(agent))
            agent->calls.is_hooked = hook(agent);
        else
            report_no_hook("other tools have taken all the room in code objects");
    }
}

static void forget_parents_frames(void)
{
    if (own_thread)
        python_thread(own_thread)->call_depth = 0;
}

static void watch_forks(void)
{
    pthread_atfork(NULL, NULL, forget_parents_frames);
}

int calls_init(struct agent *agent)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    static const char *const fields[] = {"function", "tid"};

    pthread_once(&once, watch_forks);
    if (agent_source(&agent->calls.call, SOURCE_CALL, CALL_EVENT, "si", fields)
        || agent_source(&agent->calls.resume, SOURCE_CALL, RESUME_EVENT, "si", fields)
        || agent_source(&agent->calls.leave, SOURCE_CALL, RETURN_EVENT, "i", fields + 1)
        || agent_source(&agent->calls.yield, SOURCE_CALL, YIELD_EVENT, "i", fields + 1))
        return -1;
    return 0;
}
