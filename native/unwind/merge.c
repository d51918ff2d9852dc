/* Join a capture's kernel, native and Python frames into one stack.
 *
 * Each entry into the interpreter (a call from C into Python) puts an object on the C stack. The entry's Python frames
 * go just inside the native frame that holds that object, so we need no symbol to place them.
 */
#include "merge.h"

typedef struct {
    Builder *builder;
    const Capture *capture;
    uint64_t *words;
    int count;
    size_t placed; /* how many of the Python frames are in `words` */
    bool has_python_end, is_full, is_cut, is_broken;
    bool runs_python; /* One of the native frames is in a function that runs Python code. */
} Stack;

/* The last place is kept for the mark of a stack that is too deep. */
static void put(Stack *self, uint64_t word)
{
    if (self->count < MAX_STACK_WORDS - 1)
        self->words[self->count++] = word;
    else
        self->is_full = true;
}

static void mark(Stack *self, uint64_t word)
{
    self->is_cut |= word == NATIVE_CUT_WORD || word == PYTHON_CUT_WORD;
    self->is_broken |= word == NATIVE_BROKEN_WORD || word == PYTHON_BROKEN_WORD;
    if (!self->count || self->words[self->count - 1] != word)
        put(self, word);
}

static bool put_python(Stack *self, size_t end)
{
    for (; self->placed < end; self->placed++) {
        const uint64_t *word = builder_python_word(self->builder, &self->capture->python[self->placed]);
        if (!word)
            return false;
        if (*word == PYTHON_BROKEN_WORD)
            mark(self, *word);
        else
            put(self, *word);
    }
    return true;
}

/* Put the remaining Python frames, and then a mark if some are missing. */
static bool end_python(Stack *self)
{
    const Capture *capture = self->capture;

    if (!put_python(self, capture->python_count))
        return false;
    if (!self->has_python_end && (capture->python_end == PYTHON_CUT || capture->python_end == PYTHON_BROKEN))
        mark(self, capture->python_end == PYTHON_CUT ? PYTHON_CUT_WORD : PYTHON_BROKEN_WORD);
    self->has_python_end = true;
    return true;
}

/* Put the Python frames that belong to the native frame at `code`, whose stack memory is from `low` to `high`. */
static bool put_entries(Stack *self, const Address *code, uint64_t low, uint64_t high)
{
    const Capture *capture = self->capture;
    uintptr_t function = code->rule.function;
    bool has_entry = false;

    for (size_t at = self->placed; at < capture->python_count; at++) {
        uint64_t entry = capture->python[at].entry;
        if (!entry)
            continue;
        if (entry < low || entry >= high)
            return true;
        if (function && !pair_add(&self->builder->interpreters, function, 0))
            return PyErr_NoMemory(), false;
        if (!put_python(self, at + 1))
            return false;
        has_entry = true;
    }
    /* Frames whose entry was not reached belong to the next native frame of the interpreter. */
    bool is_interpreter = pair_find(&self->builder->interpreters, function, 0) || (code->runs_python && !self->placed);
    return has_entry || !is_interpreter || end_python(self);
}

/* A capture says that a thread has no Python frames whenever it did not find the interpreter, for example because
 * the process ended before the recorder could look at it. The native frames show when that is wrong. */
static void note_python_code(Stack *self)
{
    if (!self->runs_python && !self->capture->python_count && self->capture->python_end == PYTHON_WHOLE)
        mark(self, PYTHON_BROKEN_WORD);
    self->runs_python = true;
}

/* Unwind the copy, and put each native frame with its Python frames. Returns how the walk ended, or -1. */
static int put_native(Stack *self)
{
    const StackCopy *copy = &self->capture->user;
    const Machine *machine = &self->builder->machine;
    Registers now = {copy->ip, copy->sp, copy->fp, copy->lr, true, machine->has_link_register};
    bool is_return = false, was_guessed = false;
    Step step = STEPPED;

    for (int depth = 0; step == STEPPED && !self->is_full; depth++) {
        const Address *found = builder_address(self->builder, copy->pid, now.ip, self->capture->time, is_return, true);
        if (!found)
            return -1;
        if (depth && !found->is_mapped)
            return BROKEN;
        Registers frame = now;
        bool is_guessed = !found->rule.is_known;
        /* If the rest of its file has unwind data, this is probably assembly, which may keep no frame pointer. */
        bool may_skip_callers = is_guessed && found->has_unwind_data && !was_guessed;
        step = is_guessed ? step_by_frame_pointer(machine, copy, &now) : step_out(machine, copy, &found->rule, &now);
        /* A chain of frame pointers ends at 0. In other code, 0 is only what the register happens to hold. */
        if (is_guessed && step == OUTERMOST && !was_guessed)
            step = BROKEN;
        is_return = !found->rule.is_signal;
        was_guessed = is_guessed;
        if (step == STEPPED && !put_entries(self, found, frame.sp, now.sp))
            return -1;
        if (found->runs_python)
            note_python_code(self);
        put(self, frame.ip);
        if (may_skip_callers && step == STEPPED)
            mark(self, NATIVE_BROKEN_WORD);
    }
    return step;
}

int merge_stack(Builder *builder, const Capture *capture, uint64_t *words)
{
    Stack self = {.builder = builder, .capture = capture, .words = words};

    for (size_t i = 0; i < capture->given_count; i++) {
        uint64_t address = capture->given[i];
        bool is_return = i && address >> 63 == capture->given[i - 1] >> 63;
        if (!builder_address(builder, capture->user.pid, address, capture->time, is_return, false))
            return -1;
        put(&self, address);
    }
    int end = capture->user.ip ? put_native(&self) : OUTERMOST;
    if (end < 0)
        return -1;
    if (end == CUT)
        mark(&self, NATIVE_CUT_WORD);
    else if (end == BROKEN || capture->is_lost ||
             (capture->user.ip && !self.is_full && self.placed < capture->python_count))
        mark(&self, NATIVE_BROKEN_WORD);
    if (!end_python(&self))
        return -1;
    if (self.is_full)
        words[self.count++] = NATIVE_CUT_WORD;
    builder->built++;
    builder->python_not_read += self.runs_python && capture->python_end == PYTHON_NOT_READ;
    builder->broken += self.is_broken;
    builder->cut += !self.is_broken && (self.is_cut || self.is_full);
    return self.count;
}
