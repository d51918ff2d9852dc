/* Write a sample as a trace event. */
#pragma once
#include "batch.h"

#define NAME_SIZE 16
#define MAX_EVENT (3 * 8 * MAX_STACK_WORDS + 4096) /* An event can have three stacks. */

/* Both return the end of what they wrote, or NULL with an exception set. */

/* Write the batch's current sample. It takes at most MAX_EVENT bytes. */
char *put_event(struct batch *, char *start);
/* Write the name that the sample's thread had at the time, in NAME_SIZE bytes. */
char *put_name(char *at, PyObject *names, const struct sample *);
