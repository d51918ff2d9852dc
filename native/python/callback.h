/* A callable object for the interpreter's hooks. Unlike a built-in function, it can be called at the recursion
 * limit. */
#pragma once
#include "agent.h"

typedef struct {
    PyObject_HEAD
    vectorcallfunc call;
    struct agent *agent;
    PyObject *wrapped; /* The method that this object replaces, or NULL. */
} Callback;

int callbacks_init(struct agent *agent);
PyObject *callback_new(struct agent *agent, vectorcallfunc call, PyObject *wrapped);
