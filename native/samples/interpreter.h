/* Read the Python frames of a thread that is stopped. No function here needs the GIL. */
#pragma once
#include "stack_builder.h"

#include <pthread.h>

#include "pair_table.h"

#define MAX_PYTHON_FRAMES 512

/* The members of `Offsets` in symbols/cpython.py that are needed here. */
#define OFFSETS(X)                                                                                                  \
    X(first_interpreter) X(next_interpreter) X(first_thread) X(thread_next) X(thread_id) X(thread_frame)            \
    X(frame_previous) X(frame_code) X(frame_instruction) X(frame_owner) X(frame_is_entry) X(frame_bytecode_index)   \
    X(code_file) X(code_name) X(code_lines) X(code_first_line) X(code_bytecode) X(code_bytecodes) X(object_type)    \
    X(bytes_size) X(bytes_data) X(str_length) X(str_state) X(str_state_shift) X(ascii_data) X(compact_data)

typedef struct {
    unsigned long long address, code_type;
    int minor;
    uint32_t entry_frame, entry_previous; /* offsets in _PyCFrame, which exists before 3.13 */
#define MEMBER(name) uint32_t name;
    OFFSETS(MEMBER)
#undef MEMBER
} Runtime;

typedef struct {
    char *bytes;
    size_t size;
    int kind; /* the size of one character, in bytes */
} Text;

/* A copy of what is needed to name the frames of one code object. */
typedef struct Definition {
    struct Definition *next;
    uint64_t code;
    int first_line;
    Text name, file, lines;
} Definition;

/* The code objects that have been seen. The readers of all threads share this. */
typedef struct {
    pthread_mutex_t lock;
    PairTable defined;
    Definition *untaken; /* the definitions that Python has not fetched yet */
} Codes;

typedef struct Interpreter Interpreter;

/* Returns a reader for one thread, or NULL if memory is short. Release it with `free`. */
Interpreter *interpreter_new(const Runtime *, Codes *, int pid);

/* Fill in the Python frames of a capture. They are valid until the next call. `tls` is the thread pointer. */
void interpreter_read(Interpreter *, int tid, uint64_t tls, Capture *);

void definition_free(Definition *);
