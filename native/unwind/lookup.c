/* A Builder's caches of addresses and Python frames. For what is not in them, it calls Python. */
#include "lookup.h"

enum {
    MAX_CACHED = 1 << 16,
    /* A program that was built without unwind data still has up to this many entries, from libc's start-up files. */
    START_UP_FUNCTIONS = 8,
    ENTRY_CODE_SIZE = 80,
};

static bool ask_place(Builder *self, Address *out, int32_t pid, uint64_t address, uint64_t time, bool is_return,
                      bool unwinds)
{
    PyObject *bytes, *answer = PyObject_CallFunction(self->place, "iKKNN", pid, (unsigned long long)address,
                                                     (unsigned long long)time, PyBool_FromLong(is_return),
                                                     PyBool_FromLong(unwinds));
    unsigned long long section, inside, entry;
    int is_mapped = 0, runs_python = 0;
    bool is_good = answer && PyArg_ParseTuple(answer, "LLp(SKKKp)", &out->since, &out->until, &is_mapped, &bytes,
                                              &section, &inside, &entry, &runs_python);
    out->is_mapped = is_mapped;
    out->runs_python = runs_python;
    if (is_good && PyBytes_GET_SIZE(bytes)) {
        const Frames *frames = sections_get(&self->sections, bytes, section);
        if ((is_good = frames)) {
            /* A return address can lie just past the function that made the call. */
            out->rule = frames_rule(frames, &self->machine, inside - is_return);
            out->has_unwind_data = frames->count > START_UP_FUNCTIONS;
            /* glibc's loader has no rule for the code at its entry point. That code is the outermost frame. */
            if (!out->rule.is_known && out->has_unwind_data && inside - entry < ENTRY_CODE_SIZE &&
                !frames_rule(frames, &self->machine, entry).is_known)
                out->rule = (Rule){.return_address.how = UNDEFINED, .is_known = true};
        }
    }
    Py_XDECREF(answer);
    return is_good;
}

const Address *builder_address(Builder *self, int32_t pid, uint64_t address, uint64_t time, bool is_return,
                               bool unwinds)
{
    if (address >> 63)
        pid = 0;
    const uint64_t *changes = pair_find(&self->generations, pid, 0);
    uint64_t key = (uint32_t)pid | (uint64_t)is_return << 32 | (uint64_t)unwinds << 33;
    uint64_t *index = pair_find(&self->address_indexes, key, address);
    Address *known = index ? &self->addresses[*index] : NULL;
    uint64_t generation = changes ? *changes : 0;

    if (known && known->generation == generation && known->since <= (long long)time && (long long)time < known->until)
        return known;
    Address fresh = {.generation = generation};
    if (!ask_place(self, &fresh, pid, address, time, is_return, unwinds))
        return NULL;
    if (!known) {
        if (self->address_indexes.used >= MAX_CACHED)
            pair_clear(&self->address_indexes);
        if (!self->addresses) /* Only the pages that are used take memory. */
            self->addresses = malloc(MAX_CACHED * sizeof *self->addresses);
        if (!self->addresses || !(index = pair_add(&self->address_indexes, key, address)))
            return PyErr_NoMemory(), NULL;
        *index = self->address_indexes.used - 1;
        known = &self->addresses[*index];
    }
    *known = fresh;
    return known;
}

const uint64_t *builder_python_word(Builder *self, const PythonFrame *frame)
{
    static const uint64_t unknown = PYTHON_BROKEN_WORD;
    uint64_t *known = pair_find(&self->python_words, frame->code, frame->instruction);
    if (known)
        return known;
    PyObject *answer =
        PyObject_CallFunction(self->python_word, "KL", (unsigned long long)frame->code, (long long)frame->instruction);
    uint64_t word = answer ? PyLong_AsUnsignedLongLong(answer) : 0;
    Py_XDECREF(answer);
    if (PyErr_Occurred())
        return NULL;
    if (word == unknown)
        return &unknown;
    if (self->python_words.used >= MAX_CACHED)
        pair_clear(&self->python_words);
    if (!(known = pair_add(&self->python_words, frame->code, frame->instruction)))
        return PyErr_NoMemory(), NULL;
    *known = word;
    return known;
}
