/* Grow a distribution, and give its percentiles. */
#include "distribution.h"
#include "memory.h"

enum { MAX_EXACT = 256 };

/* The middle of a bucket. */
static uint64_t value_of_bucket(uint32_t bucket)
{
    if (bucket < ALWAYS_EXACT)
        return bucket;
    int dropped = (bucket >> (KEPT_BITS - 1)) - 1;
    return (uint64_t)(bucket - (dropped << (KEPT_BITS - 1))) << dropped | UINT64_C(1) << (dropped - 1);
}

static void add_to_bucket(Fold *fold, Distribution *to, uint64_t value, uint64_t count)
{
    uint32_t bucket = bucket_of_value(value);
    if (bucket - to->lowest >= to->length) {
        uint32_t margin = to->length / 4, lowest = to->length ? to->lowest : bucket, end = lowest + to->length;
        if (bucket < lowest)
            lowest = bucket - Py_MIN(bucket, margin);
        else
            end = bucket + 1 + margin;
        uint64_t *counts = allocate(fold, (end - lowest) * sizeof *counts);
        for (uint32_t at = 0; at < to->length; at++)
            counts[to->lowest - lowest + at] = to->counts[at];
        release(fold, to->counts);
        to->counts = counts;
        to->lowest = lowest;
        to->length = end - lowest;
    }
    to->counts[bucket - to->lowest] += count;
}

static void add_to_bin(Distribution *to, uint64_t value, uint64_t count)
{
    for (size_t at = home_of_value(to, value);; at++) {
        Bin *bin = &to->bins[at & (to->size - 1)];
        if (!bin->count || bin->value == value) {
            to->used += !bin->count;
            *bin = (Bin){value, bin->count + count};
            return;
        }
    }
}

/* Move the bins to a larger table or, if they have become many, to the buckets. */
static void make_room(Fold *fold, Distribution *to)
{
    Distribution old = *to;
    to->is_rounded = to->used > MAX_EXACT;
    to->used = 0;
    to->size = to->is_rounded ? 0 : Py_MAX(2u, 2 * old.size);
    to->bins = to->is_rounded ? NULL : allocate(fold, to->size * sizeof(Bin));
    for (const Bin *bin = old.bins; old.size--; bin++) {
        if (bin->count && to->is_rounded)
            add_to_bucket(fold, to, bin->value, bin->count);
        else if (bin->count)
            add_to_bin(to, bin->value, bin->count);
    }
    release(fold, old.bins);
}

void distribution_add_slowly(Fold *fold, Distribution *to, uint64_t value)
{
    if (value < ALWAYS_EXACT || to->is_rounded) {
        add_to_bucket(fold, to, value, 1);
        return;
    }
    if (4 * to->used >= 3 * to->size)
        make_room(fold, to);
    add_to_bin(to, value, 1);
    if (to->used > MAX_EXACT)
        make_room(fold, to);
}

static Bin *copy_pairs(const Distribution *from, Bin *to)
{
    for (uint32_t at = 0; at < from->length; at++)
        if (from->counts[at])
            *to++ = (Bin){value_of_bucket(from->lowest + at), from->counts[at]};
    for (uint32_t at = 0; at < from->size; at++)
        if (from->bins[at].count)
            *to++ = from->bins[at];
    return to;
}

PyObject *distribution_pairs(Fold *fold, Distribution *from, const Distribution *more)
{
    size_t most = from->length + from->used + (more ? more->length + more->used : 0);
    Bin *pairs = PyMem_New(Bin, most);
    if (!pairs)
        return PyErr_NoMemory();
    Bin *end = copy_pairs(from, more ? copy_pairs(more, pairs) : pairs);
    PyObject *result = PyBytes_FromStringAndSize((char *)pairs, (end - pairs) * sizeof(Bin));
    PyMem_Free(pairs);
    release(fold, from->counts);
    release(fold, from->bins);
    return result;
}

static int by_value(const void *a, const void *b)
{
    uint64_t first = ((const Bin *)a)->value, second = ((const Bin *)b)->value;
    return (first > second) - (first < second);
}

PyObject *percentiles(PyObject *Py_UNUSED(module), PyObject *args)
{
    const char *packed;
    Py_ssize_t size;
    unsigned char percents[2];
    if (!PyArg_ParseTuple(args, "y#bb", &packed, &size, &percents[0], &percents[1]))
        return NULL;
    size_t count = size / sizeof(Bin);
    Bin *bins = PyMem_New(Bin, count);
    if (!bins)
        return PyErr_NoMemory();
    memcpy(bins, packed, count * sizeof(Bin));
    uint64_t calls = 0;
    bool is_sorted = true;
    for (size_t at = 0; at < count; at++) {
        calls += bins[at].count;
        is_sorted &= !at || bins[at - 1].value <= bins[at].value;
    }
    if (!is_sorted)
        qsort(bins, count, sizeof(Bin), by_value);
    unsigned long long found[2] = {0};
    for (size_t which = 0; which < 2; which++)
        for (uint64_t at = 0, seen = 0; at < count && seen * 100 < percents[which] * calls; at++) {
            seen += bins[at].count;
            found[which] = bins[at].value;
        }
    PyMem_Free(bins);
    return Py_BuildValue("KK", found[0], found[1]);
}
