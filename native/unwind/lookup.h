/* What a Builder remembers of addresses and Python frames. It asks Python for the rest. */
#pragma once
#include "sections.h"

#include "busy.h"
#include "stack_builder.h"

/* trace/callchain.py has the same words. */
#define FIRST_WORD ((uint64_t)1 << 63)
#define NATIVE_CUT_WORD (FIRST_WORD | 1)
#define NATIVE_BROKEN_WORD (FIRST_WORD | 2)
#define PYTHON_CUT_WORD (FIRST_WORD | 3)
#define PYTHON_BROKEN_WORD (FIRST_WORD | 4)

/* What an address of a process was, from `since` to just before `until`. */
typedef struct {
    uint64_t generation;
    long long since, until;
    bool is_mapped;
    bool has_unwind_data; /* whether its file describes its functions at all */
    Rule rule;
} Address;

typedef struct {
    StackBuilder base;
    atomic_bool is_busy;
    Machine machine;
    PyObject *refresh, *place, *python_word;
    uint64_t known_until; /* All changes of mappings before this time have been read. */
    PairTable sections, addresses, generations, python_words;
    PairTable interpreters; /* the functions whose frames have held an entry into the interpreter */
    unsigned long long built, cut, broken;
} Builder;

/* Each result lasts until the next call. NULL has an exception set. */
const Address *builder_address(Builder *, int32_t pid, uint64_t address, uint64_t time, bool is_return, bool unwinds);
const uint64_t *builder_python_word(Builder *, const PythonFrame *);
