/* `await` resumes a coroutine without its methods. So whoever calls `send` or `throw` outside any task is a loop. */
#include "coroutines.h"

#include "emit.h"
#include "patches.h"
#include "tasks.h"

static PyCFunction plain_send, plain_throw;

static void announce(struct agent *agent)
{
    if (load_relaxed(tracer.follows_tasks))
        emit_task_switch(agent, own_thread, task_beside_asyncio(own_thread));
}

/* A coroutine with a context of its own is a task also when another such task starts it, as in Twisted. */
struct drive drive_begins(PyObject *task, PyObject *coroutine)
{
    struct agent *agent = load_relaxed(tracer.is_recording) && tracer_thread() ? agent_current() : NULL;

    if (!agent)
        return (struct drive){0};
    struct python_thread *own = python_thread(own_thread);
    PyObject *running = task_current(agent, own_thread);
    if (running && (running != own->driven || task == coroutine))
        return (struct drive){0};
    struct drive drive = {agent, own->driven, own->driven_coroutine};
    own->driven = task;
    own->driven_coroutine = coroutine;
    announce(agent);
    return drive;
}

void drive_ends(struct drive drive)
{
    if (!drive.agent)
        return;
    python_thread(own_thread)->driven = drive.outer;
    python_thread(own_thread)->driven_coroutine = drive.outer_coroutine;
    announce(drive.agent);
}

static PyObject *driving_send(PyObject *coroutine, PyObject *argument)
{
    struct drive drive = drive_begins(coroutine, coroutine);
    PyObject *result = plain_send(coroutine, argument);

    drive_ends(drive);
    return result;
}

static PyObject *driving_throw(PyObject *coroutine, PyObject *const *args, Py_ssize_t count)
{
    struct drive drive = drive_begins(coroutine, coroutine);
    PyObject *result = ((__typeof__(&driving_throw))(void (*)(void))plain_throw)(coroutine, args, count);

    drive_ends(drive);
    return result;
}

PyObject *coroutine_of_method(PyObject *callable)
{
    PyCFunction code = PyCFunction_Check(callable) ? PyCFunction_GET_FUNCTION(callable) : NULL;

    return code == driving_send || code == AS_METHOD(driving_throw) ? PyCFunction_GET_SELF(callable) : NULL;
}

void coroutines_hook(void)
{
    /* Each forked child comes here again, and the search by name would cost it page faults. */
    if (load_relaxed(plain_send) && load_relaxed(plain_throw))
        return;
    patch_method(PyCoro_Type.tp_methods, "send", METH_O, &plain_send, driving_send);
    patch_method(PyCoro_Type.tp_methods, "throw", METH_FASTCALL, &plain_throw, AS_METHOD(driving_throw));
}
