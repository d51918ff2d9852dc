/* Read the Python frames of a thread that is stopped. No function here needs the GIL.
 *
 * The thread may have stopped halfway through a call. If its frames are not consistent, all are left out.
 */
#include "interpreter.h"

#include <sys/uio.h>

enum {
    PAGE = 4096,
    CACHED_PAGES = 8,
    MAX_THREADS = 10000,
    MAX_TEXT = 1 << 20,
    CODE_SIZE = 256, /* more than any version's code object has before its bytecode */
    HASHED_SIZE = 160,
    FIRST_ENTRY_OWNER = 3,
    CODE_TAGS = 3,
    VERSION_AFTER_FIRST_LINE = 24, /* co_version, from 3.12 on */
    KIND = 7, COMPACT = 8, ASCII = 16,
};

typedef struct {
    uint64_t code, instruction, bytecode_index;
    uint8_t header[CODE_SIZE];
} RawFrame;

struct Interpreter {
    Runtime runtime;
    Codes *codes;
    int pid, tid;
    bool has_failed; /* A read has failed during this pause, or has found something inconsistent. */
    const StackCopy *stack;
    uint64_t thread_state;
    uint64_t cached[CACHED_PAGES], next_cached;
    uint8_t pages[CACHED_PAGES][PAGE];
    size_t count;
    PythonFrame frames[MAX_PYTHON_FRAMES];
    RawFrame raw[MAX_PYTHON_FRAMES];
    struct iovec here[MAX_PYTHON_FRAMES], there[MAX_PYTHON_FRAMES];
    uint8_t beginnings[MAX_PYTHON_FRAMES][HASHED_SIZE];
};

static bool read_memory(Interpreter *self, void *to, uint64_t from, size_t size)
{
    struct iovec here = {to, size}, there = {(void *)from, size};

    self->has_failed |= process_vm_readv(self->tid, &here, 1, &there, 1, 0) != (ssize_t)size;
    return !self->has_failed;
}

/* Read one piece for each frame in a single system call, from `there` to `here`. */
static bool read_many(Interpreter *self)
{
    ssize_t size = 0;

    for (size_t i = 0; i < self->count; i++)
        size += self->here[i].iov_len = self->there[i].iov_len;
    self->has_failed |= process_vm_readv(self->tid, self->here, self->count, self->there, self->count, 0) != size;
    return !self->has_failed;
}

static uint64_t number_at(const uint8_t *bytes, size_t size)
{
    uint64_t value = 0;

    memcpy(&value, bytes, size);
    return value;
}

/* Read an aligned number, or return 0 on failure. Frames lie close together, so whole pages are read and cached. */
static uint64_t peek(Interpreter *self, uint64_t address, size_t size)
{
    uint64_t page = address - address % PAGE, in_stack = address - self->stack->address;

    if (in_stack < self->stack->size && size <= self->stack->size - in_stack)
        return number_at(self->stack->bytes + in_stack, size);
    self->has_failed |= !page || address % size;
    if (self->has_failed)
        return 0;
    size_t slot = 0;
    while (slot < CACHED_PAGES && self->cached[slot] != page)
        slot++;
    if (slot == CACHED_PAGES) {
        slot = self->next_cached++ % CACHED_PAGES;
        self->cached[slot] = read_memory(self, self->pages[slot], page, PAGE) ? page : 0;
        if (!self->cached[slot])
            return 0;
    }
    return number_at(self->pages[slot] + address % PAGE, size);
}

/* Whether a PyThreadState belongs to this thread and is running Python code.
 * glibc's pthread_t is the thread pointer on x86-64, and lies just below it on arm64. */
static bool is_running_here(Interpreter *self, uint64_t state, uint64_t tls)
{
    if (tls - peek(self, state + self->runtime.thread_id, 8) >= PAGE)
        return false;
    uint64_t frame = peek(self, state + self->runtime.thread_frame, 8);
    if (self->runtime.minor >= 13)
        return frame && (peek(self, frame + self->runtime.frame_owner, 1) < FIRST_ENTRY_OWNER ||
                         peek(self, frame + self->runtime.frame_previous, 8));
    return frame && peek(self, frame + self->runtime.entry_previous, 8);
}

/* Returns the address of the thread's PyThreadState, or 0 if the thread is not running Python code. */
static uint64_t find_thread_state(Interpreter *self, uint64_t tls)
{
    if (self->thread_state && is_running_here(self, self->thread_state, tls))
        return self->thread_state;
    self->has_failed = false;
    int steps = 0;
    uint64_t interpreter = peek(self, self->runtime.address + self->runtime.first_interpreter, 8);
    for (; interpreter; interpreter = peek(self, interpreter + self->runtime.next_interpreter, 8)) {
        uint64_t state = peek(self, interpreter + self->runtime.first_thread, 8);
        for (; state && steps++ < MAX_THREADS; state = peek(self, state + self->runtime.thread_next, 8))
            if (is_running_here(self, state, tls))
                return state;
        self->has_failed |= steps++ >= MAX_THREADS;
        if (self->has_failed)
            break;
    }
    return 0;
}

/* Collect the thread's frames in `raw`. Returns whether the outermost frame was reached. */
static bool walk(Interpreter *self)
{
    const Runtime *runtime = &self->runtime;
    uint64_t frame = peek(self, self->thread_state + runtime->thread_frame, 8), cframe = 0;

    if (runtime->minor < 13) {
        cframe = frame;
        frame = peek(self, cframe + runtime->entry_frame, 8);
    }
    for (int steps = 0; frame && !self->has_failed; steps++) {
        uint64_t previous = peek(self, frame + runtime->frame_previous, 8);
        bool runs_code = runtime->minor == 11 || peek(self, frame + runtime->frame_owner, 1) < FIRST_ENTRY_OWNER;
        if ((runs_code && self->count == MAX_PYTHON_FRAMES) || steps > 4 * MAX_PYTHON_FRAMES)
            return false;
        if (runs_code) {
            RawFrame *raw = &self->raw[self->count];
            raw->code = peek(self, frame + runtime->frame_code, 8) & ~(uint64_t)CODE_TAGS;
            raw->instruction = peek(self, frame + runtime->frame_instruction, 8);
            raw->bytecode_index = runtime->code_bytecodes ? peek(self, frame + runtime->frame_bytecode_index, 4) : 0;
            self->frames[self->count++].entry = 0;
        }
        if (runtime->minor == 11 ? peek(self, frame + runtime->frame_is_entry, 1) : !runs_code) {
            if (self->count && !self->frames[self->count - 1].entry)
                self->frames[self->count - 1].entry = runtime->minor == 11 ? cframe : frame;
            if (runtime->minor < 13) {
                cframe = peek(self, cframe + runtime->entry_previous, 8);
                self->has_failed |= peek(self, cframe + runtime->entry_frame, 8) != previous;
            }
        }
        frame = previous;
    }
    self->has_failed |= self->count && !self->frames[self->count - 1].entry;
    return true;
}

static uint64_t mix(uint64_t hash, uint64_t value)
{
    hash = (hash ^ value) * 0x9E3779B97F4A7C15u;
    return hash ^ hash >> 29;
}

static uint64_t field(const RawFrame *raw, uint32_t offset, size_t size)
{
    return number_at(raw->header + offset, size);
}

/* In 3.11 a code object has no version number, and a new one often gets the address of one that was just freed.
 * So the first bytes of an object that it points to, such as its name, go into its id too. */
static void mix_in_contents(Interpreter *self, uint32_t offset, uint32_t length_at, uint32_t data_at)
{
    for (size_t i = 0; i < self->count; i++) {
        uint64_t object = field(&self->raw[i], offset, 8), in_page = PAGE - object % PAGE;
        self->there[i] = (struct iovec){(void *)object, Py_MAX(Py_MIN(in_page, HASHED_SIZE), data_at + 1)};
        self->here[i].iov_base = self->beginnings[i];
    }
    for (size_t i = 0, count = read_many(self) ? self->count : 0; i < count; i++) {
        uint64_t length = number_at(self->beginnings[i] + length_at, 8), hash = mix(self->frames[i].code, length);
        for (size_t at = data_at; at < self->there[i].iov_len && at - data_at < length; at++)
            hash = mix(hash, self->beginnings[i][at]);
        self->frames[i].code = hash;
    }
}

/* Give each frame its instruction's index, and an id for its code object: a hash of what sets that object apart. */
static void identify(Interpreter *self)
{
    const Runtime *runtime = &self->runtime;

    for (size_t i = 0; i < self->count; i++) {
        self->there[i] = (struct iovec){(void *)self->raw[i].code, runtime->code_bytecode};
        self->here[i].iov_base = self->raw[i].header;
    }
    for (size_t i = 0, count = read_many(self) ? self->count : 0; i < count; i++) {
        const RawFrame *raw = &self->raw[i];
        uint64_t bytecode = raw->code + runtime->code_bytecode;
        uint64_t hash = mix(mix(self->pid, runtime->address), raw->code);
        self->has_failed |= field(raw, runtime->object_type, 8) != runtime->code_type;
        if (raw->bytecode_index)
            bytecode = peek(self, field(raw, runtime->code_bytecodes, 8) + 8 + 8 * raw->bytecode_index, 8);
        hash = mix(mix(hash, field(raw, runtime->code_name, 8)), field(raw, runtime->code_file, 8));
        hash = mix(mix(hash, field(raw, runtime->code_lines, 8)), field(raw, runtime->code_first_line, 4));
        if (runtime->minor > 11)
            hash = mix(hash, field(raw, runtime->code_first_line + VERSION_AFTER_FIRST_LINE, 4));
        self->frames[i].code = hash;
        self->frames[i].instruction = (int64_t)(raw->instruction - bytecode) / 2;
    }
    if (runtime->minor == 11 && !self->has_failed) {
        mix_in_contents(self, runtime->code_name, runtime->str_length, runtime->ascii_data);
        mix_in_contents(self, runtime->code_file, runtime->str_length, runtime->ascii_data);
        mix_in_contents(self, runtime->code_lines, runtime->bytes_size, runtime->bytes_data);
    }
}

static Text read_text(Interpreter *self, uint64_t address, uint64_t length, int kind)
{
    Text text = {length <= MAX_TEXT ? malloc(length * kind + 1) : NULL, length * kind, kind};

    self->has_failed |= !text.bytes;
    if (!self->has_failed)
        read_memory(self, text.bytes, address, text.size);
    return text;
}

static Text read_string(Interpreter *self, uint64_t object)
{
    const Runtime *runtime = &self->runtime;
    uint64_t state = peek(self, object + runtime->str_state, 4) >> runtime->str_state_shift;
    uint64_t data = object + (state & ASCII && state & COMPACT ? runtime->ascii_data : runtime->compact_data);

    if (!(state & COMPACT)) /* An instance of a subclass has a pointer there. */
        data = peek(self, data, 8);
    return read_text(self, data, peek(self, object + runtime->str_length, 8), state & KIND);
}

void definition_free(Definition *definition)
{
    free(definition->name.bytes);
    free(definition->file.bytes);
    free(definition->lines.bytes);
    free(definition);
}

/* A code object may be freed once the thread continues, so its names are copied when it is first seen. */
static void define(Interpreter *self, const RawFrame *raw, uint64_t code)
{
    const Runtime *runtime = &self->runtime;
    Definition *made = pair_find(&self->codes->defined, code, 0) ? NULL : malloc(sizeof *made);

    if (!made)
        return;
    uint64_t lines = field(raw, runtime->code_lines, 8);
    *made = (Definition){self->codes->untaken, code, .first_line = field(raw, runtime->code_first_line, 4)};
    made->name = read_string(self, field(raw, runtime->code_name, 8));
    made->file = read_string(self, field(raw, runtime->code_file, 8));
    made->lines = read_text(self, lines + runtime->bytes_data, peek(self, lines + runtime->bytes_size, 8), 1);
    if (!self->has_failed && pair_add(&self->codes->defined, code, 0))
        self->codes->untaken = made;
    else
        definition_free(made);
}

/* From 3.13 on, an extra frame checks what __init__ has returned. Python's own tracebacks never show it. */
static bool is_hidden(const Runtime *runtime, const RawFrame *raw)
{
    return !field(raw, runtime->code_first_line, 4) &&
           field(raw, runtime->code_name, 8) == field(raw, runtime->code_file, 8);
}

static void define_all(Interpreter *self)
{
    size_t kept = 0;

    pthread_mutex_lock(&self->codes->lock);
    for (size_t i = 0; i < self->count && !self->has_failed; i++) {
        if (is_hidden(&self->runtime, &self->raw[i]) && !self->frames[i].entry)
            continue;
        define(self, &self->raw[i], self->frames[i].code);
        self->frames[kept++] = self->frames[i];
    }
    pthread_mutex_unlock(&self->codes->lock);
    self->count = kept;
}

void interpreter_read(Interpreter *self, int tid, uint64_t tls, Capture *capture)
{
    memset(self->cached, 0, sizeof self->cached);
    self->tid = tid;
    self->stack = &capture->user;
    self->has_failed = false;
    self->count = 0;
    self->thread_state = find_thread_state(self, tls);
    bool is_whole = !self->thread_state || walk(self);
    if (self->count && !self->has_failed) {
        identify(self);
        define_all(self);
    }
    capture->python = self->frames;
    capture->python_count = self->has_failed ? 0 : self->count;
    capture->python_end = self->has_failed ? PYTHON_BROKEN : is_whole ? PYTHON_WHOLE : PYTHON_CUT;
}

Interpreter *interpreter_new(const Runtime *runtime, Codes *codes, int pid)
{
    Interpreter *self = calloc(1, sizeof *self);
    uint32_t last_field = Py_MAX(Py_MAX(runtime->code_name, runtime->code_file), runtime->code_lines);

    last_field = Py_MAX(Py_MAX(last_field, runtime->code_bytecodes), runtime->object_type);
    /* The offsets come from the other process. If they are out of range, use zeros, so that every read fails. */
    bool fits = runtime->code_bytecode <= CODE_SIZE && last_field <= CODE_SIZE - 8 &&
                runtime->code_first_line <= CODE_SIZE - 8 - VERSION_AFTER_FIRST_LINE && runtime->str_state_shift < 32;
    if (self) {
        self->runtime = fits ? *runtime : (Runtime){0};
        self->codes = codes;
        self->pid = pid;
    }
    return self;
}
