/* A Builder's caches of addresses and Python frames. For what is not in them, it calls Python. */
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

/* What is known of an address in a process, from the time `since` to just before `until`. */
typedef struct {
    uint64_t generation; /* The entry is out of date if the process has another generation by now. */
    long long since, until;
    bool is_mapped;
    bool has_unwind_data; /* whether its file describes its functions at all */
    bool runs_python;     /* whether it lies in one of CPython's functions that run Python code */
    Rule rule;
} Address;

typedef struct {
    StackBuilder base;
    atomic_bool is_busy;
    Machine machine;
    PyObject *refresh, *place, *python_word;
    uint64_t known_until; /* All changes of mappings before this time have been read. */
    PairTable sections, generations, python_words;
    /* An Address is large and a hash table is mostly empty, so the table holds only indexes into this array. */
    Address *addresses;
    PairTable address_indexes;
    PairTable interpreters; /* the functions in whose frames an entry into the interpreter was ever found */
    unsigned long long built, cut, broken, python_not_read;
} Builder;

/* Each result is valid until the next call. On failure, they return NULL with an exception set. */
const Address *builder_address(Builder *, int32_t pid, uint64_t address, uint64_t time, bool is_return, bool unwinds);
const uint64_t *builder_python_word(Builder *, const PythonFrame *);
