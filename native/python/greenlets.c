/* Follow switches between greenlets.
 *
 * Each thread can have only one greenlet trace function. We install ours, and it calls the program's. We also wrap
 * `settrace` and `gettrace`, so that they show the program only its own function.
 */
#include "greenlets.h"

#include "emit.h"
#include "jobs.h"
#include "patches.h"
#include "pools.h"
#include "tasks.h"
#include "waits.h"

static PyCFunction original_settrace, original_gettrace, get_current;
static initproc original_init;

/* The hub is the event loop of gevent and Eventlet. The first greenlet that waits creates it, but it works for all of
 * them. */
static bool is_hub(PyObject *greenlet)
{
    for (PyTypeObject *type = Py_TYPE(greenlet); type; type = type->tp_base)
        if (!strcmp(type->tp_name, "Hub"))
            return true;
    return false;
}

/* Read an attribute as the greenlet type defines it, even if a subclass overrides it. Returns NULL with no exception
 * set on failure. */
static PyObject *attribute_of(struct agent *agent, PyObject *greenlet, PyObject *name)
{
    PyObject *descriptor = dict_get(agent->greenlets.type->tp_dict, name);
    descrgetfunc get = descriptor ? Py_TYPE(descriptor)->tp_descr_get : NULL;
    PyObject *value = get ? get(descriptor, greenlet, NULL) : NULL;

    Py_XDECREF(descriptor);
    PyErr_Clear();
    return value;
}

/* A running greenlet is alive, so a borrowed reference is enough. */
static void set_current(struct agent *agent, struct python_thread *own, PyObject *greenlet)
{
    PyObject *parent = attribute_of(agent, greenlet, agent->names.parent);

    own->greenlet = parent && parent != Py_None ? greenlet : NULL;
    Py_XDECREF(parent);
}

/* Each greenlet has a stack of its own, and so its own depth for --max-depth. */
static void swap_call_depth(struct python_thread *own, PyObject *depths, PyObject *origin, PyObject *target)
{
    PyObject *leaving = PyLong_FromVoidPtr(origin), *coming = PyLong_FromVoidPtr(target);
    PyObject *depth = PyLong_FromUnsignedLong(own->call_depth), *kept = coming ? dict_get(depths, coming) : NULL;

    if (leaving && depth && own->call_depth)
        PyDict_SetItem(depths, leaving, depth);
    PyErr_Clear();
    own->call_depth = kept ? PyLong_AsUnsignedLong(kept) : 0;
    if (kept && PyDict_DelItem(depths, coming) < 0)
        PyErr_Clear();
    Py_XDECREF(leaving);
    Py_XDECREF(coming);
    Py_XDECREF(depth);
    Py_XDECREF(kept);
}

/* Inside a task, greenlets are only used to let ordinary functions await, as in SQLAlchemy. They then count as a part
 * of that task. */
static void follow(struct agent *agent, PyObject *origin, PyObject *target)
{
    struct python_thread *own = python_thread(own_thread);
    PyObject *leaving = own->greenlet;

    set_current(agent, own, target);
    if (agent->calls.is_hooked && agent->calls.max_depth != UINT32_MAX)
        swap_call_depth(own, agent->greenlets.call_depths, origin, target);
    if (!load_relaxed(tracer.has_frames) || task_current(agent, own_thread) != own->greenlet)
        return;
    if (load_relaxed(agent->waits.is_wanted) && !is_hub(origin)) {
        PyObject *frame = attribute_of(agent, origin, agent->names.gr_frame);

        emit_wait(agent, leaving, wait_of_frame(agent, frame, is_hub(target)));
        Py_XDECREF(frame);
    }
    emit_task_switch(agent, own_thread, own->greenlet);
}

/* The arguments are the kind of switch and a pair of greenlets. greenlet removes a trace function that raises. */
static PyObject *on_switch(PyObject *self, PyObject *const *args, size_t count, PyObject *names)
{
    Callback *hook = (Callback *)self;

    if (own_thread && PyVectorcall_NARGS(count) == 2 && PyTuple_Check(args[1]) && PyTuple_GET_SIZE(args[1]) == 2)
        follow(hook->agent, PyTuple_GET_ITEM(args[1], 0), PyTuple_GET_ITEM(args[1], 1));
    PyObject *theirs = Py_XNewRef(hook->wrapped);
    PyObject *result = theirs ? PyObject_Vectorcall(theirs, args, count, names) : Py_NewRef(Py_None);
    Py_XDECREF(theirs);
    if (!result && own_thread) {
        python_thread(own_thread)->traces_greenlets = false;
        python_thread(own_thread)->greenlet = NULL;
    }
    return result;
}

static bool is_ours(PyObject *function)
{
    struct agent *agent = function ? agent_current() : NULL;

    return agent && Py_IS_TYPE(function, agent->callback_type) && ((Callback *)function)->call == on_switch;
}

static PyObject *gettrace(PyObject *module, PyObject *unused)
{
    PyObject *function = original_gettrace(module, unused);

    if (is_ours(function))
        Py_SETREF(function, Py_NewRef(((Callback *)function)->wrapped ?: Py_None));
    return function;
}

static PyObject *settrace(PyObject *module, PyObject *args)
{
    PyObject *hook = original_gettrace(module, NULL), *before;

    if (!hook)
        return NULL;
    if (is_ours(hook) && PyTuple_GET_SIZE(args) == 1) {
        PyObject *theirs = PyTuple_GET_ITEM(args, 0);

        before = ((Callback *)hook)->wrapped ?: Py_NewRef(Py_None);
        ((Callback *)hook)->wrapped = theirs == Py_None ? NULL : Py_NewRef(theirs);
    } else {
        before = original_settrace(module, args);
    }
    Py_DECREF(hook);
    return before;
}

void greenlets_trace_thread(struct agent *agent, struct thread *thread)
{
    PyObject *module = load_acquire(agent->greenlets.module);

    python_thread(thread)->traces_greenlets = true;
    tracer_pause(thread);
    PyObject *current = get_current(module, NULL), *hook = current ? callback_new(agent, on_switch, NULL) : NULL;
    PyObject *args = hook ? PyTuple_Pack(1, hook) : NULL, *before = args ? original_settrace(module, args) : NULL;
    if (before) {
        ((Callback *)hook)->wrapped = before == Py_None ? NULL : Py_NewRef(before);
        set_current(agent, python_thread(thread), current);
    }
    Py_XDECREF(before);
    Py_XDECREF(args);
    Py_XDECREF(hook);
    Py_XDECREF(current);
    PyErr_Clear();
    tracer_resume(thread);
}

static int init_greenlet(PyObject *greenlet, PyObject *args, PyObject *keywords)
{
    struct agent *agent = agent_with_frames();

    if (agent && !is_hub(greenlet) && !is_gevent_worker(greenlet) && !task_loop_is_running(agent))
        emit_spawn(agent, greenlet);
    return original_init(greenlet, args, keywords);
}

bool greenlets_hook(struct agent *agent, PyObject *module)
{
    PyObject *type = dict_get(PyModule_GetDict(module), agent->names.greenlet);
    PyMethodDef *current = module_function(module, "getcurrent");

    if (!type || !PyType_Check(type) || !current || current->ml_flags != METH_NOARGS) {
        Py_XDECREF(type);
        return false;
    }
    PyMethodDef *functions = module_functions(module);
    patch_method(functions, "gettrace", METH_NOARGS, &original_gettrace, gettrace);
    if (original_gettrace)
        patch_method(functions, "settrace", METH_VARARGS, &original_settrace, settrace);
    if (!original_settrace) {
        tracer_note("a span or call in a greenlet may be charged for others, as this version of greenlet is not known");
        Py_DECREF(type);
        return true;
    }
    get_current = current->ml_meth;
    agent->greenlets.type = (PyTypeObject *)type;
    patch_init(agent, agent->greenlets.type, &original_init, init_greenlet);
    store_release(agent->greenlets.module, Py_NewRef(module));
    return true;
}

int greenlets_init(struct agent *agent)
{
    agent->greenlets.module_name = PyUnicode_InternFromString("greenlet._greenlet");
    return agent->greenlets.module_name && (agent->greenlets.call_depths = PyDict_New()) ? 0 : -1;
}
