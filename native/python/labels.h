/* A function's label: a `struct label` in bytes, or None if the chosen calls leave it out. Labels are borrowed. */
#pragma once
#include "agent.h"

struct label {
    uint64_t described; /* When an event last had its file: see calls.c. */
    uint32_t line, name_size, file_size; /* The sizes include the NULs. */
    char text[];                         /* The name, then the file. */
};

static always_inline struct label *label_parts(PyObject *label)
{
    return (struct label *)PyBytes_AS_STRING(label);
}

/* It moves whenever a label is freed, since its code's address may then be used again. */
extern uint64_t label_generation;

/* Returns false if other tools have taken all the room in code objects. */
bool labels_prepare(struct agent *agent);

PyObject *label_find(struct agent *agent, struct thread *thread, PyCodeObject *code);

static always_inline struct recent_label *recent_label(struct thread *thread, const PyCodeObject *code)
{
    return &python_thread(thread)->recent[(uintptr_t)code / 64 % RECENT_LABELS];
}

/* The code must be that of the running frame. */
static always_inline PyObject *label_of_code(struct agent *agent, struct thread *thread, PyCodeObject *code)
{
    const struct recent_label *recent = recent_label(thread, code);

    if (likely(recent->code == code && python_thread(thread)->label_generation == load_relaxed(label_generation)))
        return recent->label;
    return label_find(agent, thread, code);
}

/* None for whatever is not a function or method written in C. */
PyObject *label_of_c_function(struct agent *agent, struct thread *thread, PyObject *function);
