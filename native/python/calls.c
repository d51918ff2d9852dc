/* Record function calls, through sys.monitoring or, on Python 3.11, through the profile hook. */
#include "calls.h"

#include <pthread.h>

#include "emit.h"
#include "labels.h"
#include "monitoring.h"
#include "patches.h"
#include "tasks.h"

/* The fields of a python:call or python:resume event. */
struct opening {
    const struct label *label;
    const char *file;
    size_t file_size;
};

/* `opening` is NULL for python:return and python:yield, whose only field is the tid. */
static never_inline void write_slowly(struct agent *agent, struct source *source, struct thread *thread,
    const struct opening *opening)
{
    struct value fields[4];

    if (!is_enabled(agent, source))
        return;
    if (opening) {
        fields[0] = value_text(opening->label->text, opening->label->name_size - 1);
        fields[2] = value_number(CODE_U32, opening->label->line);
        fields[3] = value_text(opening->file, opening->file_size - 1);
    }
    fields[1] = value_number(CODE_S32, thread->tid);
    emit(agent, thread, &(struct event){source, opening ? fields : fields + 1, .wanted = ALL_CHANNELS});
}

static always_inline void write_call(struct agent *agent, struct source *source, struct thread *thread,
    const struct opening *opening)
{
    size_t size = opening ? opening->label->name_size + 4 + opening->file_size : 0;
    struct quick_event event;
    char *cursor = quick_begin(&event, source, thread, (uintptr_t)task_current(agent, thread), size + 4);

    if (unlikely(!cursor)) {
        write_slowly(agent, source, thread, opening);
        return;
    }
    if (opening)
        cursor = put_short(cursor, opening->label->text, opening->label->name_size);
    cursor = put(cursor, &thread->tid, 4);
    if (opening)
        cursor = put(cursor, &opening->label->line, 4);
    if (opening && likely(opening->file_size == 1))
        *cursor++ = 0;
    else if (opening)
        cursor = put(cursor, opening->file, opening->file_size);
    quick_commit(&event, cursor);
}

/* The path of the function's file would double the size of each call event. So only the first event of a function in
 * each epoch has it, and then about one event a second, so that a snapshot is likely to have it too. */
static never_inline void write_with_file(struct agent *agent, struct source *source, struct thread *thread,
    const struct label *label)
{
    write_call(agent, source, thread, &(struct opening){label, label->text + label->name_size, label->file_size});
}

static uint64_t forks;

/* With --min-duration any event may be removed again, so each one carries the path. */
static never_inline void open_marked(struct agent *agent, struct source *source, struct thread *thread,
    const struct label *label)
{
    struct python_thread *own = python_thread(thread);
    struct call_mark *call = &own->marks[own->call_depth % CALL_MARKS];

    call->depth = source == &agent->calls.call ? own->call_depth : 0;
    mark_set(&call->mark, source, thread, own->call_events++);
    write_with_file(agent, source, thread, label);
}

/* A frame that yields may still turn out to be slow. So its events stay, unless its caller's are removed. */
static never_inline void close_marked(struct agent *agent, struct source *source, struct thread *thread)
{
    struct python_thread *own = python_thread(thread);
    struct call_mark *call = &own->marks[(own->call_depth + 1) % CALL_MARKS];
    bool is_whole_call = source == &agent->calls.leave && call->depth == own->call_depth + 1;

    call->depth = 0;
    if (is_whole_call
        && mark_retract(&call->mark, &agent->calls.call, thread, own->call_events, agent->calls.min_duration)) {
        own->call_events = call->mark.call_events;
        return;
    }
    own->call_events++;
    write_call(agent, source, thread, NULL);
}

static always_inline void frame_opens(struct agent *agent, struct source *source, struct thread *thread,
    PyObject *label)
{
    struct python_thread *own = python_thread(thread);

    if (label == Py_None || unlikely(own->is_muted) || ++own->call_depth > agent->calls.max_depth)
        return;
    struct label *parts = label_parts(label);
    if (unlikely(agent->calls.min_duration)) {
        open_marked(agent, source, thread, parts);
    } else if (unlikely(load_relaxed(parts->file_period) != tracer_period(thread, load_relaxed(forks)))) {
        write_with_file(agent, source, thread, parts);
        store_relaxed(parts->file_period, tracer_period(thread, load_relaxed(forks)));
    } else {
        write_call(agent, source, thread, &(struct opening){parts, "", 1});
    }
}

/* At depth 0, the frame began before the hook was set or before a fork, so the trace has no event that opened it. */
static always_inline void frame_closes(struct agent *agent, struct source *source, struct thread *thread,
    PyObject *label)
{
    struct python_thread *own = python_thread(thread);

    if (label == Py_None || unlikely(own->is_muted) || !own->call_depth || own->call_depth-- > agent->calls.max_depth)
        return;
    if (unlikely(agent->calls.min_duration))
        close_marked(agent, source, thread);
    else
        write_call(agent, source, thread, NULL);
}

static void report_no_hook(const char *cause)
{
    tracer_note("a program's calls were not recorded: %s", cause);
}

#if HAS_MONITORING

/* An exception can be thrown into a generator that has never run. That is a call and not a resumption. */
static inline struct source *opening_at(struct agent *agent, const PyCodeObject *code, long offset)
{
    return code_has_started(code, offset) ? &agent->calls.resume : &agent->calls.call;
}

/* The callbacks get the code object, an offset, and for some events more. sys.monitoring lets only some kinds of event
 * be switched off for one place in the code: `can_disable` says which. */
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

#define C_EVENTS 3 /* The last events of the table are those of C functions. */

static bool hook(struct agent *agent)
{
    static const struct monitored_event events[] = {
        {"PY_START", on_start}, {"PY_RESUME", on_resume}, {"PY_THROW", on_throw},
        {"PY_RETURN", on_return}, {"PY_YIELD", on_yield}, {"PY_UNWIND", on_unwind},
        {"CALL", on_c_call}, {"C_RETURN", on_c_return}, {"C_RAISE", on_c_return},
    };
    size_t count = COUNT_OF(events) - (agent->calls.choice->c_functions ? 0 : C_EVENTS);

    agent->calls.tool = monitoring_hook(agent, events, count);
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
        bool resumes = can_suspend && code_has_started(code, PyFrame_GetLasti(frame));
        frame_opens(agent, resumes ? &agent->calls.resume : &agent->calls.call, thread, label);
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

/* sys.getprofile() returns this function. If the program passes it to sys.setprofile(), its first call puts the C hook
 * back. */
static PyObject *restore_hook(PyObject *self, PyObject *const *args, size_t count, PyObject *Py_UNUSED(keywords))
{
    profile_function_set(PyThreadState_Get(), on_profile, self);
    if (PyVectorcall_NARGS(count) == 3 && PyFrame_Check(args[0]) && PyUnicode_Check(args[1])
        && !PyUnicode_CompareWithASCIIString(args[1], "call"))
        on_profile(self, (PyFrameObject *)args[0], PyTrace_CALL, NULL);
    Py_RETURN_NONE;
}

static PyCFunction original_start_thread;

/* The new thread's state is already at the head of the list, and the thread cannot run before this one releases the
 * GIL. */
static PyObject *start_hooked_thread(PyObject *module, PyObject *args)
{
    PyObject *ident = original_start_thread(module, args);
    struct agent *agent = ident ? agent_current() : NULL;

    if (agent && agent->calls.is_hooked) {
        PyThreadState *state = PyInterpreterState_ThreadHead(agent->interpreter);

        if (state != PyThreadState_Get() && !profile_function_of(state))
            profile_function_set(state, on_profile, agent->calls.profile);
    }
    return ident;
}

/* threading.setprofile() would need an import, which could hide a module of the program that has the same name. */
static void wrap_thread_start(struct agent *agent)
{
    PyObject *module = original_start_thread ? NULL : agent_module(agent, agent->names._thread);

    patch_method(module_functions(module), "start_new_thread", METH_VARARGS, &original_start_thread,
        start_hooked_thread);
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
    PyThreadState *state = PyInterpreterState_ThreadHead(agent->interpreter);
    for (; state; state = PyThreadState_Next(state)) {
        if (profile_function_of(state))
            report_no_hook("it has a profiler already, and Python 3.11 has room for one");
        else
            profile_function_set(state, on_profile, agent->calls.profile);
    }
    return true;
}

static void unhook(struct agent *agent)
{
    PyThreadState *state = PyInterpreterState_ThreadHead(agent->interpreter);

    for (; state; state = PyThreadState_Next(state))
        if (profile_function_of(state) == on_profile)
            profile_function_set(state, NULL, NULL);
}

void calls_notice_profiler(void)
{
    if (profile_function_of(PyThreadState_Get()) == on_profile)
        tracer_note("a program set a profiler of its own, which on Python 3.11 ends the recording of calls");
}

#endif

void calls_update(struct agent *agent, const struct calls *choice)
{
    if (!choice && agent->calls.is_hooked) {
        unhook(agent);
        agent->calls.is_hooked = false;
    } else if (choice && !agent->calls.is_hooked) {
        agent->calls.choice = choice;
        agent->calls.max_depth = choice->max_depth ? SMALLER(choice->max_depth, UINT32_MAX) : UINT32_MAX;
        agent->calls.min_duration = choice->min_duration;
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
    fetch_add(forks, 1);
}

static void watch_forks(void)
{
    pthread_atfork(NULL, NULL, forget_parents_frames);
}

int calls_init(struct agent *agent)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    static const char *const fields[] = {"function", "tid", "def_line", "def_file"};

    pthread_once(&once, watch_forks);
    if (agent_source(&agent->calls.call, SOURCE_CALL, CALL_EVENT, "siIs", fields)
        || agent_source(&agent->calls.resume, SOURCE_CALL, RESUME_EVENT, "siIs", fields)
        || agent_source(&agent->calls.leave, SOURCE_CALL, RETURN_EVENT, "i", fields + 1)
        || agent_source(&agent->calls.yield, SOURCE_CALL, YIELD_EVENT, "i", fields + 1))
        return -1;
    return 0;
}
