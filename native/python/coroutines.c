/* Wrap the methods `send` and `throw` of coroutines.
 *
 * `await` resumes a coroutine without calling these methods. So code that calls one of them outside any task must be an
 * event loop.
 */
#include "coroutines.h"

#include "emit.h"
#include "patches.h"
#include "tasks.h"

static PyCFunction original_send, original_throw;

static void emit_current_task(struct agent *agent)
{
    if (load_relaxed(tracer.follows_tasks))
        emit_task_switch(agent, own_thread, task_outside_asyncio(own_thread));
}

/* A coroutine that has its own context is a task even when another such task starts it, as happens in Twisted. */
struct framework_step framework_step_begin(PyObject *task, PyObject *coroutine)
{
    struct agent *agent = load_relaxed(tracer.is_recording) && tracer_thread() ? agent_current() : NULL;

    if (!agent)
        return (struct framework_step){0};
    struct python_thread *own = python_thread(own_thread);
    PyObject *running = task_current(agent, own_thread);
    if (running && (running != own->framework_task || task == coroutine))
        return (struct framework_step){0};
    struct framework_step step = {agent, own->framework_task, own->framework_coroutine};
    own->framework_task = task;
    own->framework_coroutine = coroutine;
    emit_current_task(agent);
    return step;
}

void framework_step_end(struct framework_step step)
{
    if (!step.agent)
        return;
    python_thread(own_thread)->framework_task = step.outer;
    python_thread(own_thread)->framework_coroutine = step.outer_coroutine;
    emit_current_task(step.agent);
}

static PyObject *hooked_send(PyObject *coroutine, PyObject *argument)
{
    struct framework_step step = framework_step_begin(coroutine, coroutine);
    PyObject *result = original_send(coroutine, argument);

    framework_step_end(step);
    return result;
}

static PyObject *hooked_throw(PyObject *coroutine, PyObject *const *args, Py_ssize_t count)
{
    struct framework_step step = framework_step_begin(coroutine, coroutine);
    PyObject *result = ((__typeof__(&hooked_throw))(void (*)(void))original_throw)(coroutine, args, count);

    framework_step_end(step);
    return result;
}

PyObject *coroutine_of_method(PyObject *callable)
{
    PyCFunction code = PyCFunction_Check(callable) ? PyCFunction_GET_FUNCTION(callable) : NULL;

    return code == hooked_send || code == AS_METHOD(hooked_throw) ? PyCFunction_GET_SELF(callable) : NULL;
}

void coroutines_hook(void)
{
    /* Each forked child comes here again, and the search by name would cost it page faults. */
    if (load_relaxed(original_send) && load_relaxed(original_throw))
        return;
    patch_method(PyCoro_Type.tp_methods, "send", METH_O, &original_send, hooked_send);
    patch_method(PyCoro_Type.tp_methods, "throw", METH_FASTCALL, &original_throw, AS_METHOD(hooked_throw));
}
