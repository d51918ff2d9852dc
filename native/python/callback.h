/* A callable for the interpreter's hooks. Unlike a built-in function, it is not refused at the recursion limit. */
#pragma once
#include "agent.h"

typedef struct {
    PyObject_HEAD
    vectorcallfunc call;
    struct agent *agent;
    PyObject *wrapped; /* The method that it stands in for, or NULL. It lends its attributes. */
} Callback;

int callbacks_init(struct agent *agent);
PyObject *callback_new(struct agent *agent, vectorcallfunc call, PyObject *wrapped);
