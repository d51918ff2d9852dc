/* The driver: a test program that uses the core as a language binding would.
 *
 * It reads one command from each line of its input, and answers with one line. A command is a name and its arguments,
 * separated by tabs. The program aborts if the core has harmed it.
 */
#pragma once
#include <stdio.h>
#include <stdlib.h>

#include "quick.h"

#define require(condition) \
    ((condition) ? (void)0 : (fprintf(stderr, "%s:%d: not true: %s\n", __FILE__, __LINE__, #condition), abort()))

/* Each list of commands ends with an empty entry. A command prints its answer without the newline. */
struct command {
    const char *name;
    void (*run)(char **arguments);
};

extern const struct command event_commands[], fault_commands[], plan_commands[], program_commands[], thread_commands[];

/* Write one test:tick event. Returns whether it took the quick path. */
bool emit_tick(int64_t writer, int64_t n, const char *text, bool may_be_quick);

void faults_begin(void);
extern __thread unsigned faults_met;
bool has_called(const char *file); /* Whether the core has made any system call in that file. */

/* Note the state that the `harm` command compares with. */
void program_begin(void);

/* Returns its exit status, or 128 plus its signal. */
int wait_for(pid_t child);
