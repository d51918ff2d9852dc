/* Run the tracer's own Python code in the middle of someone else's program, unseen and uncounted. */
#include "writer.h"

#include <signal.h>
#include <sys/syscall.h>

/* The holder could be waiting for an import lock that the waiter has. Losing events beats a deadlock. */
#define PATIENCE_US 10000000

PyObject *runtime;

static PyThread_type_lock lock;
static bool lock_is_stuck;

static PyObject *take_exception(void)
{
    PyObject *type, *exception, *traceback;

    PyErr_Fetch(&type, &exception, &traceback);
    PyErr_NormalizeException(&type, &exception, &traceback);
    if (traceback)
        PyException_SetTraceback(exception, traceback);
    Py_XDECREF(type);
    Py_XDECREF(traceback);
    return exception;
}

static int raise_again(void *exception)
{
    PyErr_SetObject(PyExceptionInstance_Class(exception), exception);
    Py_DECREF(exception);
    return -1;
}

/* What a signal handler raised belongs to the program, which gets it at its next instruction. */
static void postpone(PyObject *exception)
{
    bool in_main_thread = syscall(SYS_gettid) == process_id;

    if (exception && (!in_main_thread || Py_AddPendingCall(raise_again, exception) < 0))
        Py_DECREF(exception);
}

static void interrupt_later(Thread *thread, PyObject *exception)
{
    if (thread->busy)
        Py_XSETREF(thread->interruption, exception);
    else
        postpone(exception);
}

/* KeyboardInterrupt and its like are not the tracer's to swallow. */
void swallow_exception(Thread *thread)
{
    if (PyErr_ExceptionMatches(PyExc_Exception))
        PyErr_Clear();
    else
        interrupt_later(thread, take_exception());
}

static bool acquire(void)
{
    PyLockStatus status;

    if (!lock && !(lock = PyThread_allocate_lock()))
        return false;
    if (PyThread_acquire_lock(lock, NOWAIT_LOCK))
        return true;
    /* At shutdown the holder is a daemon thread, which will never run again. The lock passes to this one. */
    if (!Py_IsInitialized())
        return true;
    if (lock_is_stuck)
        return false;
    Py_BEGIN_ALLOW_THREADS
    status = PyThread_acquire_lock_timed(lock, PATIENCE_US, false);
    Py_END_ALLOW_THREADS
    lock_is_stuck = status != PY_LOCK_ACQUIRED;
    return !lock_is_stuck;
}

void runtime_after_fork(void)
{
    lock = NULL;
    lock_is_stuck = false;
}

static void run_handlers(Thread *thread)
{
    if (PyErr_CheckSignals() < 0)
        Py_XSETREF(thread->interruption, take_exception());
}

/* Signals wait meanwhile, so that no handler's exception is mistaken for the tracer's own. */
bool runtime_enter(Thread *thread, struct excursion *excursion, bool with_lock)
{
    sigset_t all;

    if (thread->busy)
        return false;
    sigfillset(&all);
    run_handlers(thread);
    pthread_sigmask(SIG_BLOCK, &all, &excursion->signals);
    run_handlers(thread); /* For a signal that came just before the mask. The others ran with the program's own. */
    thread->busy = true;
    hush_begin(thread);
    PyThreadState_EnterTracing(PyThreadState_Get());
    excursion->locked = with_lock && acquire();
    if (excursion->locked == with_lock)
        return true;
    runtime_leave(thread, excursion);
    return false;
}

void runtime_leave(Thread *thread, struct excursion *excursion)
{
    PyObject *interruption = thread->interruption;

    if (excursion->locked && lock) {
        lock_is_stuck = false;
        PyThread_release_lock(lock);
    }
    PyThreadState_LeaveTracing(PyThreadState_Get());
    thread->busy = false;
    thread->interruption = NULL;
    pthread_sigmask(SIG_SETMASK, &excursion->signals, NULL);
    hush_end(thread);
    if (thread->deferred)
        emit_deferred(thread);
    postpone(interruption);
}

/* Pass a result of the runtime through. If it failed, the closing summary says how. */
PyObject *runtime_checked(Thread *thread, PyObject *result)
{
    if (!result && PyErr_ExceptionMatches(PyExc_Exception)) {
        PyObject *exception = take_exception();
        Py_XDECREF(PyObject_CallMethod(runtime, "report_fault", "O", exception));
        Py_DECREF(exception);
    }
    if (PyErr_Occurred())
        swallow_exception(thread);
    return result;
}

/* Clear the exception that the program's own object raised. The first for each subject goes to the runtime. */
void runtime_complain(Thread *thread, const char *function, PyObject *subject)
{
    static PyObject *reported;
    static uint64_t reported_serial;
    struct excursion excursion;

    if (!PyErr_ExceptionMatches(PyExc_Exception)) {
        swallow_exception(thread);
        return;
    }
    PyObject *exception = take_exception();
    if (!reported || reported_serial != last_serial)
        Py_XSETREF(reported, PySet_New(NULL));
    reported_serial = last_serial;
    if (reported && PySet_Contains(reported, subject) == 0 && PySet_Add(reported, subject) == 0
        && runtime_enter(thread, &excursion, false)) {
        Py_XDECREF(runtime_checked(thread, PyObject_CallMethod(runtime, function, "OO", subject, exception)));
        runtime_leave(thread, &excursion);
    }
    PyErr_Clear();
    Py_DECREF(exception);
}
