/* A label holds a function's name, file and line. It is a bytes object with a `struct label` in it, or None if the
 * function's calls are not recorded. All functions here return borrowed references. */
#pragma once
#include "agent.h"

struct label {
    uint64_t file_period; /* The period in which an event last carried the file: see calls.c. */
    uint32_t line, name_size, file_size; /* The sizes include the NULs. */
    char text[];                         /* The name, then the file. */
};

static always_inline struct label *label_parts(PyObject *label)
{
    return (struct label *)PyBytes_AS_STRING(label);
}

/* This grows whenever a label is freed, because a new code object may then get the address of the old one. */
extern uint64_t label_generation;

/* Returns false if other tools have taken all the extra slots of code objects. */
bool labels_prepare(struct agent *agent);

PyObject *label_find(struct agent *agent, struct thread *thread, PyCodeObject *code);

static always_inline struct recent_label *recent_label(struct thread *thread, const PyCodeObject *code)
{
    return &python_thread(thread)->recent[(uintptr_t)code / 64 % RECENT_LABELS];
}

/* `code` must be the code of the running frame. */
static always_inline PyObject *label_of_code(struct agent *agent, struct thread *thread, PyCodeObject *code)
{
    const struct recent_label *recent = recent_label(thread, code);

    if (likely(recent->code == code && python_thread(thread)->label_generation == load_relaxed(label_generation)))
        return recent->label;
    return label_find(agent, thread, code);
}

/* Returns None unless `function` is a function or method that is written in C. */
PyObject *label_of_c_function(struct agent *agent, struct thread *thread, PyObject *function);
