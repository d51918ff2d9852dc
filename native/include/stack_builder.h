/* How a recorder turns what it captured of a thread into a `callchain`, with a pmutrace._native.unwind.Builder. */
#pragma once
#include "unwinding.h"

#define STACK_BUILDER_TYPE_NAME "pmutrace._native.unwind.Builder"
#define MAX_STACK_WORDS 1024

typedef struct {
    uint64_t code;       /* An id that no other code object in this recording has, in any process. */
    int64_t instruction; /* The builder only passes it on to `describe_python`. */
    /* Each call from C into the interpreter is an "entry", and puts an object on the C stack. For the outermost
     * frame of an entry, this is the address of that object. For any other frame it is 0. */
    uint64_t entry;
} PythonFrame;

/* What a recorder captured of a thread at one event. All frames are innermost first. */
typedef struct {
    StackCopy user; /* The pid is as the recorder sees it. An `ip` of 0 means that there is nothing to unwind. */
    uint64_t time;
    const uint64_t *given; /* Addresses that need no unwinding, such as the kernel's. */
    size_t given_count;
    const PythonFrame *python;
    size_t python_count;
    /* PYTHON_NOT_READ is for events that never have Python frames. Their stacks are counted, and get no mark. */
    enum { PYTHON_WHOLE, PYTHON_CUT, PYTHON_BROKEN, PYTHON_NOT_READ } python_end;
    bool is_lost; /* The thread has a user-space stack, but it could not be captured. */
} Capture;

/* All functions need the GIL and one caller at a time, and return -1 with an exception set. */
typedef struct StackBuilder {
    PyObject_HEAD
    /* Write up to MAX_STACK_WORDS words, and return their number. */
    int (*build)(struct StackBuilder *, const Capture *, uint64_t *words);
    /* Have an address named that is in no `callchain`. */
    int (*note)(struct StackBuilder *, int32_t pid, uint64_t address, uint64_t time, bool is_return);
    /* Read the side band up to a time. The other two functions do that by themselves. */
    int (*catch_up)(struct StackBuilder *, uint64_t time);
} StackBuilder;

/* The builder that an object is, or NULL with an exception set. */
static inline StackBuilder *stack_builder_of(PyObject *object)
{
    if (strcmp(Py_TYPE(object)->tp_name, STACK_BUILDER_TYPE_NAME) == 0)
        return (StackBuilder *)object;
    PyErr_SetString(PyExc_TypeError, "expected a stack builder");
    return NULL;
}
